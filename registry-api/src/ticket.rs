use std::{
    fmt,
    num::{NonZeroU32, ParseIntError},
    str::FromStr,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::{Builder, Uuid, fmt::Hyphenated};

use crate::{
    error::{Error, ErrorKind, Result},
    key::Key,
};

/// A number that rises with every new holder of a lock.
///
/// Send it with each request to a system outside the registry. If that system remembers the highest
/// token that it has seen and refuses lower ones, a former holder can no longer change it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FencingToken(u64);

impl FencingToken {
    /// The token with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The token's number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for FencingToken {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

/// Whether a contender wants a lock for itself alone, or can share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TicketKind {
    /// The contender does not share the lock with readers. A semaphore's tickets also have this
    /// kind.
    Exclusive,
    /// The contender is a reader, and can hold the lock together with other readers.
    Shared,
}

impl TicketKind {
    /// Reads a ticket's kind from the last segment of its key. Returns `None` if the segment does
    /// not contain a [`Ticket::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        parse_name(name).map(|(_, kind)| kind)
    }

    /// Both suffixes end in `-lock`, because Curator's mutex looks for that text to find a ticket's
    /// sequence number.
    fn suffix(self) -> &'static str {
        match self {
            Self::Exclusive => "-lock",
            Self::Shared => "-shared-lock",
        }
    }
}

/// A request for a lock, which the back end is about to store.
///
/// Each holder and each waiter of a lock has one ticket: an ephemeral key directly below the lock's
/// key. The tickets form a queue, in the order in which they were created.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ticket {
    /// The lock's key. The ticket is stored directly below it.
    pub lock: Key,
    /// A name that no other ticket has: a UUID, then `-lock` or `-shared-lock`.
    pub name: String,
    /// The ticket's value.
    pub value: Bytes,
}

impl Ticket {
    /// A ticket with a new name.
    pub fn new(lock: Key, kind: TicketKind, value: Bytes) -> Self {
        Self { lock, name: format!("{}{}", Uuid::new_v4(), kind.suffix()), value }
    }

    /// Gives a semaphore's ticket a new name, which records the semaphore's number of permits.
    ///
    /// The number is the first 32 bits of a version 8 UUID. So the name has the same form as any
    /// other, and back ends and older clients need not know about it.
    #[must_use]
    #[doc(hidden)]
    pub fn with_permits(self, permits: NonZeroU32) -> Self {
        let mut bytes = Uuid::new_v4().into_bytes();
        bytes[..4].copy_from_slice(&permits.get().to_be_bytes());
        let id = Builder::from_custom_bytes(bytes).into_uuid();
        Self { name: format!("{id}{}", TicketKind::Exclusive.suffix()), ..self }
    }

    /// Reads the number that [`with_permits`](Self::with_permits) recorded, from the last segment
    /// of a ticket's key. Returns `None` for a ticket without such a number.
    #[doc(hidden)]
    pub fn permits_in_name(name: &str) -> Option<NonZeroU32> {
        let (id, _) = parse_name(name)?;
        NonZeroU32::new(id.as_fields().0)
            .filter(|_| id.get_version() == Some(uuid::Version::Custom))
    }

    /// Builds the ticket's key. Its last segment is `before`, the ticket's name, and then `after`.
    ///
    /// Fails with [`InvalidInput`](ErrorKind::InvalidInput) if that is not one valid segment, or if
    /// the key is too long.
    pub fn key(&self, before: &str, after: &str) -> Result<Key> {
        let text = format!("{}{before}{}{after}", self.lock.prefix(), self.name);
        Key::from_store(&text).filter(|key| key.is_child_of(&self.lock)).ok_or_else(|| {
            let message = "the ticket's key is too long, or its name is not one valid segment";
            Error::new(ErrorKind::InvalidInput, message)
        })
    }
}

/// Finds a [`Ticket::name`] in the last segment of a key.
fn parse_name(name: &str) -> Option<(Uuid, TicketKind)> {
    [TicketKind::Shared, TicketKind::Exclusive].into_iter().find_map(|kind| {
        name.match_indices(kind.suffix()).find_map(|(end, _)| {
            let id = name.get(end.checked_sub(Hyphenated::LENGTH)?..end)?;
            Some((Uuid::try_parse(id).ok()?, kind))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_recognised_whatever_surrounds_its_name() {
        for kind in [TicketKind::Exclusive, TicketKind::Shared] {
            let ticket = Ticket::new(Key::parse("/l").unwrap(), kind, Bytes::new());
            for (before, after) in [("", ""), ("_c_", "-0000000007"), ("694d7a-", "")] {
                let key = ticket.key(before, after).unwrap();
                assert_eq!(TicketKind::from_name(key.name()), Some(kind));
            }
        }
    }

    #[test]
    fn a_ticket_stays_directly_below_its_lock() {
        let ticket = Ticket::new(Key::parse("/l").unwrap(), TicketKind::Shared, Bytes::new());
        for before in ["a/", "\0", &"x".repeat(crate::limits::STORED_KEY_BYTES)] {
            assert_eq!(ticket.key(before, "").unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }

    /// Clients of different releases share queues, so these names never change.
    #[test]
    fn the_stored_names_are_read() {
        let kind =
            |end| TicketKind::from_name(&format!("0b6f1c52-7d0e-4a39-9c41-5e8a2f6d3b17{end}"));
        assert_eq!(kind("-lock"), Some(TicketKind::Exclusive));
        assert_eq!(kind("-shared-lock"), Some(TicketKind::Shared));
    }

    #[test]
    fn the_stored_number_of_permits_is_read() {
        let permits = |id| Ticket::permits_in_name(&format!("_c_{id}-lock-0000000007"));
        assert_eq!(permits("0000000c-7d0e-8a39-9c41-5e8a2f6d3b17"), NonZeroU32::new(12));
        assert_eq!(permits("0000000c-7d0e-4a39-9c41-5e8a2f6d3b17"), None);
    }

    #[test]
    fn an_ordinary_name_is_no_ticket() {
        for name in ["my-lock", "-lock", "éééééééééééééééééééx-lock", ""] {
            assert_eq!(TicketKind::from_name(name), None);
        }
    }
}
