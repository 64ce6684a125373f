//! What a run leaves behind to be checked.

use std::{
    cell::{Cell, RefCell, RefMut},
    collections::BTreeMap,
    fs,
    io::{self, BufWriter, Write as _},
    path::Path,
    time::Instant,
};

use rollkeep::{Entry, Error, ErrorKind, FencingToken, Key, Version};
use serde::{Deserialize, Serialize};

use crate::proxy::Fault;

/// Nanoseconds since the run began, on the one clock that all its clients share.
pub(super) type Time = i64;
/// A value that only one write ever tried to store.
pub(super) type Value = u64;

/// Everything that the clients of one run did and saw.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub(super) seed: u64,
    pub(super) merges_changes: bool,
    pub(super) faults: Vec<Injection>,
    /// How often a client's deadline passed.
    pub(super) disconnections: usize,
    pub(super) calls: Vec<Call>,
    pub(super) holds: Vec<Hold>,
    pub(super) increments: Vec<Increment>,
    pub(super) subscriptions: Vec<Subscription>,
    /// The registers once every write had ended.
    pub(super) final_registers: BTreeMap<Key, Stored>,
    pub(super) final_count: u64,
}

impl History {
    /// Reads the history that a failed run kept.
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = BufWriter::new(fs::File::create_new(path)?);
        serde_json::to_writer(&mut file, self)?;
        file.flush()
    }
}

/// The history of a round in progress. All who write it share one task.
pub(super) struct Recorder {
    history: RefCell<History>,
    start: Instant,
    last_value: Cell<Value>,
    calls_by_client: RefCell<BTreeMap<u32, usize>>,
}

impl Recorder {
    pub(super) fn new(history: History) -> Self {
        let (last_value, calls_by_client) = Default::default();
        Self { history: history.into(), start: Instant::now(), last_value, calls_by_client }
    }

    pub(super) fn now(&self) -> Time {
        self.start.elapsed().as_nanos().try_into().unwrap_or(Time::MAX)
    }

    pub(super) fn new_value(&self) -> Value {
        self.last_value.update(|value| value + 1);
        self.last_value.get()
    }

    pub(super) fn add(&self, call: Call) {
        *self.calls_by_client.borrow_mut().entry(call.client).or_default() += 1;
        self.history().calls.push(call);
    }

    /// How many calls a client has made on the registers.
    pub(super) fn calls(&self, client: u32) -> usize {
        self.calls_by_client.borrow().get(&client).copied().unwrap_or(0)
    }

    pub(super) fn history(&self) -> RefMut<'_, History> {
        self.history.borrow_mut()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Injection {
    pub client: u32,
    pub start: Time,
    pub end: Time,
    pub fault: Fault,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stored {
    pub value: Value,
    pub version: Version,
}

impl Stored {
    pub(super) fn of(entry: &Entry) -> Result<Self, Error> {
        Ok(Self { value: entry.json()?, version: entry.version })
    }
}

/// One call on a register.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Call {
    pub client: u32,
    pub start: Time,
    pub end: Time,
    pub key: Key,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Action {
    Get(Option<Stored>),
    Write {
        only_if: Requirement,
        /// `None` for a delete.
        value: Option<Value>,
        answer: CallResult,
        version: Option<Version>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Requirement {
    Nothing,
    Absent,
    Is(Stored),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum CallResult {
    Applied,
    /// Its condition or its fence did not hold.
    Refused,
    /// It was not applied, for another reason.
    Failed,
    Unknown,
}

impl CallResult {
    pub(super) fn of<T>(result: &Result<T, Error>) -> Self {
        match result.as_ref().map_err(Error::kind) {
            Ok(_) => Self::Applied,
            Err(ErrorKind::ConditionFailed | ErrorKind::Lost) => Self::Refused,
            Err(ErrorKind::OutcomeUnknown) => Self::Unknown,
            Err(_) => Self::Failed,
        }
    }

    pub(super) fn may_have_applied(self) -> bool {
        matches!(self, Self::Applied | Self::Unknown)
    }
}

/// A time throughout which a guard said that it held the lock.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Hold {
    pub client: u32,
    pub start: Time,
    pub end: Time,
    pub token: FencingToken,
}

/// A fenced write that adds one to the counter.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Increment {
    pub client: u32,
    pub start: Time,
    pub token: FencingToken,
    pub count: u64,
    pub answer: CallResult,
}

/// What one subscriber heard. It subscribed before the first write.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Subscription {
    /// Whether its client was connected from start to end.
    pub undisturbed: bool,
    pub events: Vec<Heard>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Heard {
    pub time: Time,
    pub kind: Kind,
    pub key: Key,
    pub stored: Stored,
    pub resync: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    Added,
    Updated,
    Removed,
}
