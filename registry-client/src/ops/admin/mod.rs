//! Listing a namespace's clients, evicting one, and raising its revision.

mod eviction;

use std::time::Duration;

use rollkeep_api::{Entry, Result, SessionId};

pub use self::eviction::Eviction;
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
    /// The Rollkeep clients with a session in this namespace, sorted by name. This client is one of
    /// them, unless it is read-only.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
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
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the versions may or may not be raised, and some clients may go on
    /// with the old ones for up to a session timeout. It is safe to call again.
    pub async fn raise_revision(&self, number: u64) -> Result<()> {
        self.observe("raise-revision", None, self.raise_offset(number)).await
    }
}
