//! What differs in a read-only client.
//!
//! Other clients learn of a migration or a raised revision through their client record, which every
//! write depends on. A read-only client has no record, so it watches the namespace's record.

use std::{convert::Infallible, sync::Arc, time::Duration};

use rollkeep_api::{Change, Entry, Error, ErrorKind, Result, Scope, Watch};
use tokio::time::sleep;

use super::{
    link::{Link, NAMESPACE_CHANGED},
    manager::SessionManager,
    request::Attempt,
    role::Role,
};
use crate::reserved::{NamespaceRecord, NamespaceState};

/// How long a link lasts before the client starts to watch the namespace's record. A client that
/// reads one key and closes never costs a watch.
const WATCH_DELAY: Duration = Duration::from_millis(100);

impl Role {
    fn check_writable(self) -> Result<()> {
        match self {
            Self::ReadOnly => Err(Error::new(ErrorKind::Denied, "the client is read-only")),
            Self::Application | Self::Migrator => Ok(()),
        }
    }
}

impl Link {
    /// Fails as `Denied` if the client is read-only.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.role.check_writable()
    }
}

impl SessionManager {
    pub(crate) fn is_read_only(&self) -> bool {
        self.role == Role::ReadOnly
    }

    /// Fails as `Denied` if the client is read-only.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.role.check_writable()
    }

    /// Abandons the session if the namespace's record has changed, or if a client that has a record
    /// of its own has lost it.
    pub(crate) async fn check_records(&self, attempt: &Attempt) -> Result<()> {
        match self.is_read_only() {
            true => self.confirm_namespace(attempt).await,
            false => attempt.check_records().await,
        }
    }

    /// Reads the namespace's record again. Success proves that all that the link has read so far
    /// came from before any move. If the record has changed, the session is abandoned, and the next
    /// one acts on the new record.
    pub(crate) async fn confirm_namespace(&self, attempt: &Attempt) -> Result<()> {
        self.compare_namespace(&attempt.link, attempt.get(&NamespaceRecord::key()?).await?)
    }

    /// Abandons the session as soon as the namespace's record changes.
    pub(super) async fn watch_namespace(&self, link: &Arc<Link>) -> Infallible {
        sleep(WATCH_DELAY).await;
        loop {
            let Err(error) = self.compare_each_change(link).await;
            tracing::debug!(%error, "the watch of /.registry/namespace has ended");
            // The account may have the right to read keys, and not the right to watch them.
            let _ = self.confirm_namespace(&self.attempt_on(link.clone())).await;
            sleep(self.options().heartbeat_interval).await;
        }
    }

    async fn compare_each_change(&self, link: &Arc<Link>) -> Result<Infallible> {
        let watch = Watch::new(NamespaceRecord::key()?, Scope::Key);
        let (mut snapshot, mut changes) = self.attempt_on(link.clone()).watch(&watch).await?;
        self.compare_namespace(link, snapshot.remove(&watch.key))?;
        loop {
            match changes.try_next().await? {
                Change::Put(entry) => self.compare_namespace(link, Some(entry))?,
                Change::Delete(_) => self.compare_namespace(link, None)?,
                Change::Synced => {}
            }
        }
    }

    fn compare_namespace(&self, link: &Link, stored: Option<Entry>) -> Result<()> {
        let is_same = |(stored, in_use): (NamespaceRecord, &NamespaceRecord)| {
            stored.last_move == in_use.last_move
                && match stored.state {
                    NamespaceState::Open => stored.offset == in_use.offset,
                    // The client has followed a decided move, and nobody has opened the target yet.
                    NamespaceState::Receiving => link.migration.is_on_next_store,
                    NamespaceState::Moved => false,
                }
        };
        let stored = NamespaceRecord::read(stored).ok();
        if stored.zip(link.session.namespace_record.get()).is_some_and(is_same) {
            return Ok(());
        }
        self.expect_disconnect();
        Err(link.abandon(NAMESPACE_CHANGED))
    }
}
