//! Listing a namespace's clients, and raising its revision.

use std::time::Duration;

use rollkeep_api::{Entry, Result, SessionId};

use crate::{Client, reserved::ClientRecord};

/// A client with a session in the namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientInfo {
    /// Its `client-name`.
    pub name: String,
    /// The owner of its ephemeral keys.
    pub session: SessionId,
    /// How long the store keeps its session after a heartbeat.
    pub timeout: Duration,
    /// Whether it has a `registry.next` to follow a [move](crate::migration) to.
    pub has_next: bool,
    pub(crate) is_migrator: bool,
}

impl Client {
    /// The Rollkeep clients with a session in this namespace, this one included, sorted by name.
    pub async fn clients(&self) -> Result<Vec<ClientInfo>> {
        let directory = ClientRecord::directory()?;
        let describe = |entry: Entry| {
            let ClientRecord { name, timeout_ms, has_next, is_migrator } = entry.json().ok()?;
            Some(ClientInfo {
                name,
                session: entry.owner?,
                timeout: Duration::from_millis(timeout_ms),
                has_next,
                is_migrator,
            })
        };
        let records = self.observe("clients", None, self.list_reserved(&directory)).await?;
        let mut clients: Vec<_> = records.into_iter().filter_map(describe).collect();
        clients.sort_by(|a, b| (&a.name, a.session).cmp(&(&b.name, b.session)));
        clients.dedup();
        Ok(clients)
    }

    /// Raises every version and fencing token in the namespace above `number`.
    ///
    /// Call it after the store was restored from a backup, with a number above all that were handed
    /// out. Every client, this one included, then opens a new session: locks are lost, and
    /// registrations are published again. Another client whose disconnect strategy is `stop` ends.
    pub async fn raise_revision(&self, number: u64) -> Result<()> {
        self.observe("raise-revision", None, self.raise_offset(number)).await
    }
}
