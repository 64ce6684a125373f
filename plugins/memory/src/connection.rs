//! One client's simulated connection to its store, in which a test can cause faults.

use std::fmt;

use rollkeep_api::{Error, ErrorKind, Key, Origin, Setting, Settings, TicketKind};

use crate::store::Store;

/// It is not in the plugin's table of settings, so a user can neither set nor see it.
const CONNECTION: Setting = Setting::new("effective.connection");
/// The directory in which a client keeps its own records.
const RESERVED_DIRECTORY: &str = ".registry";

/// Names one client across all its sessions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ConnectionId(u64);

impl ConnectionId {
    /// Stores a new id in a client's settings, with which it opens each of its sessions.
    pub(crate) fn assign(settings: &mut Settings) {
        settings.set(&CONNECTION, Store::unique_number().to_string(), Origin::Default);
    }

    pub(crate) fn of(settings: &Settings) -> Option<Self> {
        settings.text(&CONNECTION)?.parse().ok().map(Self)
    }
}

/// The faults that a test has given to a connection.
#[derive(Default)]
pub(crate) struct Connection {
    pub(crate) is_cut: bool,
    /// In the order in which the test asked for them.
    pub(crate) unanswered: Vec<UnansweredWrite>,
}

/// A test's request that one write at or below a key gets no reply.
pub(crate) struct UnansweredWrite {
    pub(crate) under: Key,
    pub(crate) is_applied: bool,
}

impl Connection {
    /// Removes and returns the first request that a write of these keys matches. The client's own
    /// records and its tickets match none, because the application never sees those writes.
    pub(crate) fn take_unanswered(&mut self, keys: &[Key]) -> Option<UnansweredWrite> {
        let is_reserved = |key: &Key| key.segments().any(|name| name == RESERVED_DIRECTORY);
        let matches = |write: &UnansweredWrite| {
            let mut visible = keys.iter().filter(|key| !is_ticket(key) && !is_reserved(key));
            visible.any(|key| *key == write.under || key.is_below(&write.under))
        };
        let index = self.unanswered.iter().position(matches)?;
        Some(self.unanswered.remove(index))
    }
}

pub(crate) fn is_ticket(key: &Key) -> bool {
    TicketKind::from_name(key.name()).is_some()
}

/// The error of an [`UnansweredWrite`].
pub(crate) fn no_reply() -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "the write got no reply").with_source(Injected)
}

/// The source that marks an error as one that a test asked for.
#[derive(Debug)]
pub(crate) struct Injected;

impl fmt::Display for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the test asked for an unknown outcome")
    }
}

impl std::error::Error for Injected {}
