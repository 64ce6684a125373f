//! A session under one lease, and the translation between the application's keys and versions and
//! the store's.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rollkeep_api::{
    Condition, Entry, Error, ErrorKind, Key, Namespace, Registry, Result, SessionId, Version, Write,
};

use super::{
    heartbeat::OpenSession, lease::Lease, migration_state::LinkMigration, record_keys::RecordKeys,
    role::Role, runtime::ClientRuntime,
};
use crate::reserved::ClientRecord;

/// The reason to [abandon](Link::abandon) a session after the namespace's record has changed.
pub(super) const NAMESPACE_CHANGED: &str =
    "/.registry/namespace has changed, for example by a migration or a raised revision";

/// A session under one lease. Locks that were acquired through a link are lost when its lease runs
/// out.
pub(crate) struct Link {
    pub(crate) session: Arc<OpenSession>,
    pub(crate) lease: Lease,
    pub(crate) namespace: Namespace,
    pub(super) runtime: ClientRuntime,
    pub(super) role: Role,
    /// The value of the client's record, which tells others about this client.
    pub(super) record: ClientRecord,
    pub(super) migration: LinkMigration,
    pub(super) record_keys: Arc<tokio::sync::Mutex<RecordKeys>>,
    /// The store's key of the record that each commit requires. `None` after a request got no
    /// reply, until a new record has replaced the old one.
    pub(super) current_record: Mutex<Option<Key>>,
    /// A revision that the store has already reached. Any commit that is sent from now on gets a
    /// higher one.
    pub(super) floor: Arc<AtomicU64>,
}

impl Link {
    pub(crate) fn registry(&self) -> &dyn Registry {
        &*self.session.registry
    }

    pub(crate) fn session_id(&self) -> SessionId {
        self.registry().session().id
    }

    /// Waits until subscriptions may read this store. Returns false if the lease ends first.
    pub(crate) async fn await_subscriptions_ready(&self) -> bool {
        tokio::select! {
            biased;
            () = self.migration.subscriptions_ready.cancelled() => true,
            () = self.lease.ended() => false,
        }
    }

    /// A version that is lower than the version of any commit sent after this call.
    pub(crate) fn floor(&self) -> Version {
        self.version(Version::new(self.floor.load(Ordering::Acquire)))
    }

    /// Waits for the store's reply until the lease ends or `time_limit` is over. If there is no
    /// reply by then, it fails with `kind_without_reply`.
    pub(super) async fn await_reply<T>(
        &self,
        time_limit: Duration,
        kind_without_reply: ErrorKind,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lost = |kind| Error::new(kind, "the connection to the store was lost");
        if self.lease.has_ended() {
            // The client may have ended together with its runtime, so the back end is not called.
            return Err(lost(ErrorKind::Unavailable));
        }
        let reply = tokio::select! {
            biased;
            reply = request => reply,
            () = self.lease.ended() => Err(lost(kind_without_reply)),
            () = tokio::time::sleep(time_limit) => Err(Error::new(kind_without_reply, "the store did not answer")),
        };
        reply.map_err(|error| match error.kind() {
            ErrorKind::SessionExpired => self.abandon("the session has expired"),
            _ => error,
        })
    }

    /// Makes the client open a new session. Returns the error for the current call.
    pub(crate) fn abandon(&self, why: &str) -> Error {
        let error = Error::new(ErrorKind::Unavailable, why);
        self.session.abandon(error.clone());
        error
    }

    fn offset(&self) -> u64 {
        self.session.namespace_record.get().map_or(0, |record| record.offset)
    }

    /// The version that applications see for one of the store's revisions.
    pub(super) fn version(&self, revision: Version) -> Version {
        Version::new(revision.get().saturating_add(self.offset()))
    }

    /// The entry as applications see it; `None` if it is outside the namespace.
    pub(super) fn entry_from_store(&self, mut entry: Entry) -> Option<Entry> {
        entry.key = self.namespace.leave(&entry.key)?;
        entry.version = self.version(entry.version);
        entry.created = self.version(entry.created);
        Some(entry)
    }

    /// The inverse of [`Self::entry_from_store`].
    pub(super) fn entry_to_store(&self, mut entry: Entry) -> Entry {
        let revision = |version: Version| Version::new(version.get().saturating_sub(self.offset()));
        entry.key = self.namespace.enter(&entry.key);
        entry.version = revision(entry.version);
        entry.created = revision(entry.created);
        entry
    }

    pub(super) fn condition_to_store(&self, condition: &Condition) -> Condition {
        let key = self.namespace.enter(condition.key());
        match condition {
            Condition::Exists(_) => Condition::Exists(key),
            Condition::Absent(_) => Condition::Absent(key),
            Condition::Owned(_) => Condition::Owned(key),
            Condition::Version(_, version) => {
                // Stores count from 1 in signed 64 bits, and some take 0 to mean "absent". A
                // version outside that range becomes one that no key has.
                const NEVER: u64 = i64::MAX.unsigned_abs();
                let revision = version.get().checked_sub(self.offset());
                let revision = revision.filter(|revision| (1..NEVER).contains(revision));
                Condition::Version(key, Version::new(revision.unwrap_or(NEVER)))
            }
        }
    }

    pub(super) fn write_to_store(&self, write: &Write) -> Write {
        let key = self.namespace.enter(write.key());
        match write {
            Write::Put(_, value) => Write::Put(key, value.clone()),
            Write::PutEphemeral(_, value) => Write::PutEphemeral(key, value.clone()),
            Write::Delete(_) => Write::Delete(key),
        }
    }
}
