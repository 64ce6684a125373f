//! Why a script failed, in the terms that decide what happens next.

use std::{error::Error as StdError, fmt};

use rollkeep_api::{Error, ErrorKind};

/// The kinds of failure that the engine tells apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The connection broke or timed out, so the outcome of what was sent on it is unknown.
    ConnectionLost,
    /// The server refused for now: a lock timeout, a deadlock, a cancel or a lack of resources.
    Busy,
    /// The server committed without the standby that it should have waited for.
    Unreplicated,
    /// The server is a standby, or was made read-only.
    ReadOnly,
    /// Wrong credentials, a certificate that is not trusted, or missing rights.
    Denied,
    /// A table of the registry does not exist.
    NoTable,
    /// The database does not exist.
    NoDatabase,
    /// The files that the session opened were removed or replaced, which ends it.
    Replaced,
    /// A setting is wrong, here or on the server.
    Config,
    /// The server has no room.
    Full,
    /// Anything else.
    Other,
}

/// A [`Fault`] and its cause.
#[derive(Debug)]
pub struct Failure {
    /// What kind of failure it is.
    pub fault: Fault,
    /// Whether it proves that nothing was committed, even if `COMMIT` caused it.
    pub is_rollback: bool,
    cause: Box<dyn StdError + Send + Sync>,
}

impl Failure {
    /// A failure of this kind.
    pub fn new(fault: Fault, cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { fault, is_rollback: false, cause: cause.into() }
    }

    /// Says which host failed.
    pub(crate) fn at(self, host: &str) -> Self {
        Self::new(self.fault, format!("{host}: {self}"))
    }

    /// Adjusts the failure for a client that is starting. A running client waits for a missing
    /// table or database to come back, but at the start it means that the configuration is wrong.
    pub fn at_start(mut self) -> Self {
        if matches!(self.fault, Fault::NoTable | Fault::NoDatabase) {
            self.fault = Fault::Config;
        }
        self
    }

    /// Whether trying again may help.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.fault, Fault::ConnectionLost | Fault::Busy | Fault::ReadOnly)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

/// Converts the failure of a script that changed nothing. It must not be used for a commit that may
/// have been applied.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (kind, message) = match failure.fault {
            Fault::ConnectionLost => (ErrorKind::Unavailable, "the database cannot be reached"),
            Fault::Busy => (ErrorKind::Unavailable, "the database is busy"),
            Fault::Unreplicated => (ErrorKind::Unavailable, "no standby confirmed the write"),
            Fault::ReadOnly => (ErrorKind::Unavailable, "the database is read-only"),
            Fault::Denied => (ErrorKind::Denied, "access to the database failed"),
            Fault::NoTable => (ErrorKind::Unavailable, "a table of the registry is missing"),
            Fault::NoDatabase => (ErrorKind::Unavailable, "the database is missing"),
            Fault::Replaced => (ErrorKind::SessionExpired, "a file was removed or replaced"),
            Fault::Config => (ErrorKind::Config, "the database cannot be used as configured"),
            Fault::Full => (ErrorKind::Store, "the database is full"),
            Fault::Other => (ErrorKind::Store, "the database failed"),
        };
        Self::new(kind, message).with_source(failure.cause)
    }
}
