//! Reads and writes are linearizable, and versions rise in that order.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rollkeep::{Key, Version};

use super::values::Versions;
use crate::history::record::{Action, Call, CallResult, History, Requirement, Time, Value};

const SEARCH_LIMIT: Duration = Duration::from_secs(30);

pub(super) fn check(history: &History, versions: &Versions) -> Result<()> {
    let mut by_key = BTreeMap::<&Key, Vec<_>>::new();
    for call in &history.calls {
        by_key.entry(&call.key).or_default().extend(operation(call, versions));
    }
    for (key, operations) in by_key {
        match check_operations_timeout(&operations, SEARCH_LIMIT) {
            CheckResult::Ok => {}
            CheckResult::Illegal => bail!(
                "reads and writes are linearizable, with rising versions: no order explains the \
                 {} calls on {key}",
                operations.len()
            ),
            CheckResult::Unknown => bail!(
                "reads and writes are linearizable: no order for the calls on {key} was found in \
                 {SEARCH_LIMIT:?}"
            ),
        }
    }
    Ok(())
}

fn operation(call: &Call, versions: &Versions) -> Option<Operation<Register>> {
    let (mut op, mut return_time) = (call.action, call.end);
    if let Action::Write { value, answer, version, .. } = &mut op {
        *version = value.and_then(|value| versions.get(&value).copied());
        match answer {
            CallResult::Failed => return None,
            // It may be applied at any later time. Ordering it last models a write never applied.
            CallResult::Unknown => return_time = Time::MAX,
            CallResult::Applied | CallResult::Refused => {}
        }
        if version.is_some() {
            *answer = CallResult::Applied;
        }
    }
    let client_id = Some(call.client);
    Some(Operation { client_id, call_time: call.start, return_time, op, metadata: None })
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Register {
    value: Option<Value>,
    highest: Option<Version>,
}

impl Model for Register {
    type State = Self;
    type Op = Action;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(state: &Self, action: &Action) -> (bool, Self) {
        match *action {
            Action::Get(found) => (found.map(|found| found.value) == state.value, *state),
            Action::Write { only_if, value, answer, version } => {
                let holds = match only_if {
                    Requirement::Nothing => true,
                    Requirement::Absent => state.value.is_none(),
                    Requirement::Is(stored) => state.value == Some(stored.value),
                };
                if !holds {
                    return (answer != CallResult::Applied, *state);
                }
                let rises = version.is_none() || version > state.highest;
                let next = Self { value, highest: version.or(state.highest) };
                (rises && answer != CallResult::Refused, next)
            }
        }
    }
}
