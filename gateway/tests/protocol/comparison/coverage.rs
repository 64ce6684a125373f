//! What a comparison has met. Two servers that refuse every request agree too, and prove nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::client::{Body, Change, Code, Event, Op, Reply};

/// Each request type, with the errors that it must meet besides success.
const EXPECTED: &[(Op, &[Code])] = {
    use Code::*;
    const CREATE: &[Code] =
        &[BadArguments, InvalidAcl, NoNode, NoAuth, NodeExists, NoChildrenForEphemerals];
    const READ: &[Code] = &[NoNode, NoAuth];
    &[
        (Op::Create, CREATE),
        (Op::Create2, CREATE),
        (Op::CreateContainer, CREATE),
        (Op::CreateTtl, CREATE),
        (Op::Delete, &[BadArguments, NoNode, NoAuth, BadVersion, NotEmpty]),
        (Op::SetData, &[BadArguments, NoNode, NoAuth, BadVersion]),
        (Op::SetAcl, &[BadArguments, InvalidAcl, NoNode, NoAuth, BadVersion]),
        (Op::Multi, CREATE),
        (Op::Multi, &[BadVersion, NotEmpty, RuntimeInconsistency, MarshallingError]),
        (Op::MultiRead, READ),
        (Op::Exists, READ),
        (Op::GetData, READ),
        (Op::GetAcl, READ),
        (Op::GetChildren, READ),
        (Op::GetChildren2, READ),
        (Op::GetAllChildrenNumber, READ),
        (Op::GetEphemerals, &[MarshallingError]),
        (Op::Sync, &[MarshallingError]),
        (Op::AddWatch, &[MarshallingError]),
        (Op::SetWatches, &[MarshallingError]),
        (Op::SetWatches2, &[MarshallingError]),
        (Op::CheckWatches, &[NoWatcher]),
        (Op::RemoveWatches, &[NoWatcher]),
        (Op::Auth, &[AuthFailed]),
        // These have no body, so they cannot be wrong.
        (Op::WhoAmI, &[]),
        (Op::Ping, &[]),
        (Op::Close, &[]),
    ]
};

#[derive(Default)]
pub struct Coverage {
    requests: usize,
    outcomes: BTreeMap<Op, BTreeMap<Code, usize>>,
    parts_done: BTreeSet<Op>,
    events: BTreeMap<Change, usize>,
}

impl Coverage {
    /// Pings do not count, since most are sent only to collect events.
    pub fn requests(&self) -> usize {
        self.requests
    }

    pub fn add_reply(&mut self, reply: &Reply) {
        self.requests += usize::from(reply.op != Op::Ping);
        let mut codes = BTreeSet::new();
        if let Body::Results(results) = &reply.body {
            for result in results {
                match result {
                    (_, Body::Failed(Code::Ok)) => false,
                    (_, Body::Failed(code)) => codes.insert(*code),
                    (op, _) => self.parts_done.insert(*op),
                };
            }
        }
        if codes.is_empty() {
            codes.insert(reply.code);
        }
        for code in codes {
            *self.outcomes.entry(reply.op).or_default().entry(code).or_default() += 1;
        }
    }

    pub fn add_event(&mut self, event: &Event) {
        *self.events.entry(event.change).or_default() += 1;
    }

    pub fn check(&self) -> Result<()> {
        for (op, errors) in EXPECTED {
            let met = self.outcomes.get(op);
            for code in errors.iter().chain([&Code::Ok]) {
                ensure!(
                    met.is_some_and(|it| it.contains_key(code)),
                    "no {op:?} met {code:?}: {met:?}"
                );
            }
        }
        for op in [
            Op::Create,
            Op::Create2,
            Op::Delete,
            Op::SetData,
            Op::Check,
            Op::GetData,
            Op::GetChildren,
        ] {
            ensure!(self.parts_done.contains(&op), "no {op:?} succeeded within a multi");
        }
        for change in [Change::Created, Change::Deleted, Change::Data, Change::Children] {
            ensure!(self.events.contains_key(&change), "no event said {change:?}");
        }
        Ok(())
    }
}
