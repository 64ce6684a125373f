//! How keys, entries and tickets look in etcd.

use std::ops::RangeInclusive;

use etcd_client::KeyValue;
use rollkeep_api::{Entry, Key, Namespace, SessionId, TicketKind, Version};

/// The ids of the leases that each hold one key with a time to live. It is part of the stored format.
///
/// An id that etcd chooses has two bytes of the member's id, and then five bytes of a clock that
/// counts milliseconds. That clock does not start with 0x90 again before the year 2059. Negative ids
/// are not used, because early releases of 3.4 forget those leases when they restart.
pub(crate) const TTL_LEASES: RangeInclusive<i64> = 0x7474_9000_0000_0000..=0x7474_90ff_ffff_ffff;

#[derive(Clone)]
pub(crate) struct Layout(pub Namespace);

impl Layout {
    /// A stored key starts with the namespace as it was written, so perhaps without a slash.
    pub fn stored(&self, key: &Key) -> Vec<u8> {
        self.spell(key.as_str())
    }

    /// What the stored keys of all descendants start with.
    pub fn prefix(&self, key: &Key) -> Vec<u8> {
        self.spell(&key.prefix())
    }

    /// The first stored key that sorts after all descendants.
    pub fn past_descendants(&self, key: &Key) -> Vec<u8> {
        self.spell(&key.prefix_end())
    }

    /// Whether applications can write the key. A user's rights may end at the namespace's prefix,
    /// so no request names any other.
    pub fn is_inside(&self, key: &Key) -> bool {
        key.is_below(self.0.root())
    }

    /// A key that every user of the namespace may read, whether or not it exists.
    pub fn probe(&self) -> Vec<u8> {
        self.prefix(self.0.root())
    }

    /// `None` for another program's key that is not a valid path.
    pub fn key(&self, stored: &[u8]) -> Option<Key> {
        let slash = if self.0.is_relative() { "/" } else { "" };
        Key::from_store(&format!("{slash}{}", str::from_utf8(stored).ok()?))
    }

    pub fn entry(&self, pair: &KeyValue) -> Option<Entry> {
        let owner = match pair.lease() {
            0 => None,
            lease if TTL_LEASES.contains(&lease) => Some(SessionId::TTL),
            lease => Some(session_id(lease)),
        };
        let entry =
            Entry::new(self.key(pair.key())?, pair.value().to_vec(), version(pair.mod_revision()));
        Some(entry.with_created(version(pair.create_revision())).with_owner(owner))
    }

    fn spell(&self, path: &str) -> Vec<u8> {
        path.as_bytes()[usize::from(self.0.is_relative())..].to_vec()
    }
}

pub(crate) fn version(revision: i64) -> Version {
    Version::new(revision.cast_unsigned())
}

pub(crate) fn session_id(lease: i64) -> SessionId {
    SessionId::new(lease.cast_unsigned())
}

pub(crate) fn lease_id(session: SessionId) -> i64 {
    session.get().cast_signed()
}

/// What etcd's own lock calls a session's ticket. Ours start with the same.
pub(crate) fn lease_name(session: SessionId) -> String {
    format!("{:x}", session.get())
}

pub(crate) fn ticket_kind(entry: &Entry) -> Option<TicketKind> {
    let is_etcds = || entry.owner.is_some_and(|owner| lease_name(owner) == entry.key.name());
    TicketKind::from_name(entry.key.name()).or_else(|| is_etcds().then_some(TicketKind::Exclusive))
}
