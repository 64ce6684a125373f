//! The keys under `/.registry` that a migration uses. Their names and JSON are a stored format.

use rollkeep_api::{Key, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Identifies one run of a migration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct MigrationId(Uuid);

impl MigrationId {
    pub(crate) fn new() -> Self {
        Self(Uuid::new_v4())
    }
}

/// The keys through which the migrator and the clients communicate.
pub(crate) struct MigrationKeys {
    /// In the source: a random ID for the namespace, written by the first migrator.
    pub(crate) identity: Key,
    /// In the source: the directory that holds `plan` and `freeze`.
    pub(crate) instructions: Key,
    /// The migrator's ephemeral key with the [`MigrationId`]. Its value is null until the target is
    /// marked as receiving.
    pub(crate) plan: Key,
    /// The migrator's ephemeral key that stops writes: while it exists, no client can store a new
    /// record.
    pub(crate) freeze: Key,
    /// In the source: each session's ephemeral [`PlanReply`] to the latest plan.
    pub(crate) replies: Key,
    /// In the target: one key for each client that has not arrived yet.
    pub(crate) awaited: Key,
    /// In the target: an empty key with a time to live, which the migrator stores and deletes again
    /// to see whether the target can hold such keys.
    pub(crate) ttl_probe: Key,
}

impl MigrationKeys {
    pub(crate) fn new() -> Result<Self> {
        let instructions = Key::parse("/.registry/move")?;
        Ok(Self {
            identity: Key::parse("/.registry/identity")?,
            plan: instructions.join("plan")?,
            freeze: instructions.join("freeze")?,
            replies: Key::parse("/.registry/answers")?,
            awaited: Key::parse("/.registry/awaited")?,
            ttl_probe: Key::parse("/.registry/ttl-probe")?,
            instructions,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PlanReply {
    pub(crate) id: MigrationId,
    /// The name of the client's key under [`MigrationKeys::awaited`].
    pub(crate) client: Uuid,
    pub(crate) obstacle: Option<Obstacle>,
}

/// Why a client cannot follow a migration.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Obstacle {
    Unreachable,
    OtherStore,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probe_for_times_to_live_keeps_its_key() {
        assert_eq!(MigrationKeys::new().unwrap().ttl_probe, "/.registry/ttl-probe");
    }
}
