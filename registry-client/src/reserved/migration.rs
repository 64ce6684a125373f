//! The keys under `/.registry` that serve a move. Their names and JSON are a stored format.

use rollkeep_api::{Key, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Names one try at moving a namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct MigrationId(Uuid);

impl MigrationId {
    pub(crate) fn new() -> Self {
        Self(Uuid::new_v4())
    }
}

/// The keys through which a migrator and the clients talk.
pub(crate) struct MigrationKeys {
    /// In the source, a random name that the first migrator gives it.
    pub(crate) identity: Key,
    /// In the source, the directory of `plan` and `freeze`.
    pub(crate) instructions: Key,
    /// The migrator's ephemeral key that holds the [`MigrationId`], or null until the target is marked.
    pub(crate) plan: Key,
    /// The migrator's ephemeral key during which no client gets a record.
    pub(crate) freeze: Key,
    /// In the source, each session's ephemeral [`PlanReply`] to the latest plan.
    pub(crate) replies: Key,
    /// In the target, a key for each client that has yet to arrive.
    pub(crate) awaited: Key,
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
            instructions,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PlanReply {
    pub(crate) id: MigrationId,
    /// The name that the client will arrive under.
    pub(crate) client: Uuid,
    pub(crate) obstacle: Option<Obstacle>,
}

/// Why a client cannot follow a move.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Obstacle {
    Unreachable,
    OtherStore,
}
