//! What the journal's lines say, and what they add up to.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    time::SystemTime,
};

use rollkeep_api::{Change, Commit, Entry, Key, Outcome, SessionId, Version, Write};
use serde::{Deserialize, Serialize};

/// One line of the journal. Its number is the version of what it writes.
#[derive(Serialize, Deserialize)]
pub(crate) enum Line {
    /// The session lives until this time.
    Renew(SessionId, SystemTime),
    /// The session has ended, and its keys go with it.
    End(SessionId),
    /// The session wrote these keys.
    Write(SessionId, Vec<(String, Action)>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    Put { value: Vec<u8>, ephemeral: bool },
    Delete,
}

impl Line {
    pub(crate) fn writing(session: SessionId, writes: &[Write]) -> Self {
        let action = |write: &Write| {
            let ephemeral = matches!(write, Write::PutEphemeral(..));
            let put = write.value().map(|value| Action::Put { value: value.to_vec(), ephemeral });
            (write.key().to_string(), put.unwrap_or(Action::Delete))
        };
        Self::Write(session, writes.iter().map(action).collect())
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) lines: u64,
    pub(crate) deadlines: HashMap<SessionId, SystemTime>,
    pub(crate) entries: BTreeMap<Key, Entry>,
}

impl State {
    /// Applies the next line, and gives the changes that watchers must hear of.
    pub(crate) fn apply(&mut self, line: Line) -> Vec<Change> {
        self.lines += 1;
        match line {
            Line::Renew(session, deadline) => {
                self.deadlines.insert(session, deadline);
                Vec::new()
            }
            Line::End(session) => {
                self.deadlines.remove(&session);
                let owned = self.entries.extract_if(.., |_, entry| entry.owner == Some(session));
                owned.map(|(key, _)| Change::Delete(key)).collect()
            }
            Line::Write(session, writes) => writes
                .into_iter()
                .filter_map(|(key, action)| self.write(session, Key::from_store(&key)?, action))
                .collect(),
        }
    }

    /// Why the commit must be refused, if it must.
    pub(crate) fn refusal(&self, session: SessionId, commit: &Commit) -> Option<Outcome> {
        let has_descendants = |key: &Key| self.below(key, None).next().is_some();
        commit.refusal(session, |key| self.entries.get(key), has_descendants)
    }

    /// The descendants of `under` in key order, starting past `after`.
    pub(crate) fn below(&self, under: &Key, after: Option<Key>) -> impl Iterator<Item = &Entry> {
        let start = after.map_or(under.prefix(), |key| key.to_string());
        let later = self.entries.range::<str, _>((Bound::Excluded(&*start), Bound::Unbounded));
        later.map_while(|(key, entry)| key.is_below(under).then_some(entry))
    }

    fn write(&mut self, session: SessionId, key: Key, action: Action) -> Option<Change> {
        let old = self.entries.remove(&key);
        let Action::Put { value, ephemeral } = action else {
            return old.map(|_| Change::Delete(key));
        };
        let mut entry = Entry::new(key.clone(), value, Version::new(self.lines));
        if let Some(old) = old {
            entry = entry.with_created(old.created).with_owner(old.owner);
        }
        if ephemeral {
            entry = entry.with_owner(Some(session));
        }
        self.entries.insert(key, entry.clone());
        Some(Change::Put(entry))
    }
}
