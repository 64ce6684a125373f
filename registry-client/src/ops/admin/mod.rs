//! Listing a namespace's clients, evicting one, and raising its revision.

mod eviction;

use std::time::Duration;

use rollkeep_api::{Entry, Result, SessionId};

pub use self::eviction::Eviction;
use crate::{Client, reserved::ClientRecord};

/// A client that has a session in the namespace. [`Client::clients`] lists them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientInfo {
    /// The client's name, from its setting `client-name`.
    pub name: String,
    /// The ID of the client's session, which is the owner of its ephemeral keys.
    pub session: SessionId,
    /// How long the store keeps the session after its last heartbeat.
    pub timeout: Duration,
    /// Whether the client has the setting `registry.next`, which it needs to follow a
    /// [migration](crate::migration).
    pub has_next: bool,
    pub(crate) is_migrator: bool,
}

impl Client {
    /// Lists the Rollkeep clients that have a session in this namespace, sorted by name. The list
    /// includes this client, unless it is read-only.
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
    /// Call it after the store was restored from a backup, because the store would otherwise give
    /// out the same tokens a second time. Choose a number above every token that was given out
    /// before the restore.
    ///
    /// Every client, including this one, then opens a new session. It loses its locks, and
    /// publishes its registrations again. Another client whose disconnect strategy is `stop` ends
    /// instead.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the versions may or may not be raised, and some clients may keep
    /// using the old versions for up to one session timeout. It is safe to call the method again.
    pub async fn raise_revision(&self, number: u64) -> Result<()> {
        self.observe("raise-revision", None, self.raise_offset(number)).await
    }
}
