//! The keys in which a group is stored. Their names and JSON are a stored format.

use std::fmt;

use rollkeep_api::{Entry, Key, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::input;

/// The ID that a member gets when it joins a group. If a process restarts and joins under the same
/// name, it gets a new incarnation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Incarnation(Uuid);

impl Incarnation {
    pub(super) fn new() -> Self {
        Self(Uuid::new_v4())
    }

    /// The incarnation that a record's key is named for.
    pub(super) fn of_key(key: &Key) -> Option<Self> {
        Uuid::try_parse(key.name()).ok().map(Self)
    }

    /// The incarnation in a member's value, whether or not its metadata can be read.
    pub(super) fn of_member(entry: &Entry) -> Option<Self> {
        entry.json::<MemberRecord<serde::de::IgnoredAny>>().ok().map(|decoded| decoded.incarnation)
    }
}

impl fmt::Display for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The value of a member's key, and of its record.
#[derive(Serialize, Deserialize)]
pub(super) struct MemberRecord<M> {
    pub(super) name: String,
    pub(super) incarnation: Incarnation,
    pub(super) metadata: M,
    /// Set in a record under `failing` that no survivor has claimed yet. See
    /// [`super::displacement`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) displaced: bool,
}

/// The directories below a group's key.
#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub(super) root: Key,
    /// An ephemeral key for each live member, by name.
    pub(super) members: Key,
    /// A record of each incarnation that has not left, been displaced or been claimed.
    pub(super) joined: Key,
    /// The records of incarnations that were displaced, or whose failover has begun.
    pub(super) failing: Key,
    /// A lock for each failover.
    pub(super) claims: Key,
    /// A mark for each of the latest clean departures.
    pub(super) left: Key,
}

impl Layout {
    pub(super) fn new(root: Key) -> Result<Self> {
        let layout = Self {
            members: root.join("members")?,
            joined: root.join("joined")?,
            failing: root.join("failing")?,
            claims: root.join("claims")?,
            left: root.join("left")?,
            root,
        };
        // Checks the longest key that the group will use, so that a limit is not first hit during a
        // failover.
        crate::primitives::lock::lock_key(record(&layout.claims, Incarnation::new())?)?;
        Ok(layout)
    }

    pub(super) fn member(&self, name: &str) -> Result<Key> {
        if name.is_empty() || name.contains('/') {
            return Err(input::invalid(
                "a member's name must not be empty, and must not contain /",
            ));
        }
        self.members.join(name)
    }
}

/// An incarnation's key in one of a [`Layout`]'s directories.
pub(super) fn record(directory: &Key, incarnation: Incarnation) -> Result<Key> {
    directory.join(&incarnation.to_string())
}
