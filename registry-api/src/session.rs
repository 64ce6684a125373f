use std::{fmt, num::ParseIntError, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

/// Identifies one session with a store. It is displayed and serialized as 16 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SessionId(u64);

impl SessionId {
    /// The owner of every key that has a time to live. No real session has this id.
    pub const TTL: Self = Self(u64::MAX);

    /// The id with this number. A back end must never give two sessions of one store the same
    /// number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The id's number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SessionId({self})")
    }
}

impl FromStr for SessionId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl TryFrom<String> for SessionId {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<Self, ParseIntError> {
        text.parse()
    }
}

impl From<SessionId> for String {
    fn from(id: SessionId) -> Self {
        id.to_string()
    }
}

/// A session's id, and the timeout that the store granted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Session {
    /// The session's id. Its ephemeral keys have this id as their owner.
    pub id: SessionId,
    /// How long the store keeps the session after a heartbeat. It can differ from the timeout that
    /// the client asked for.
    pub timeout: Duration,
}

impl Session {
    /// A session with this id and timeout.
    pub const fn new(id: SessionId, timeout: Duration) -> Self {
        Self { id, timeout }
    }
}

/// How old a session and its last heartbeat are, by the store's clock. A field is `None` if the
/// store cannot tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionAges {
    /// The time since the session was opened.
    pub session: Option<Duration>,
    /// The time since the store last renewed the session.
    pub heartbeat: Option<Duration>,
}

impl SessionAges {
    /// The ages of a session and of its last heartbeat.
    pub const fn new(session: Option<Duration>, heartbeat: Option<Duration>) -> Self {
        Self { session, heartbeat }
    }
}
