//! The writes of one attempt. Each write requires that the client's record exists. After a request
//! without a reply, the client replaces the record, so that request cannot be applied late.
//!
//! A session whose record someone else has deleted never gets another. That is how a client is
//! evicted from a store that cannot end its session.

use std::{collections::BTreeSet, sync::atomic::Ordering, time::Duration};

use rollkeep_api::{
    Bytes, Commit, Condition, Depth, Entry, Error, ErrorKind, Key, Outcome, Result, Ticket,
    Version, Write,
};
use tokio::time::Instant;

use super::Attempt;
use crate::{
    input::to_json,
    reserved::{ClientRecord, NamespaceRecord},
    session::link::{Link, NAMESPACE_CHANGED},
};

const RECORD_GONE: &str =
    "this client's key under /.registry/clients was deleted, for example by an eviction";

impl Attempt {
    pub(crate) async fn commit(&self, commit: &Commit) -> Result<Outcome> {
        let link = &self.link;
        let send = |record| {
            let conditions = commit.conditions.iter().map(|it| link.condition_to_store(it));
            let writes = commit.writes.iter().map(|it| link.write_to_store(it));
            link.registry().commit(Commit::new(std::iter::once(record).chain(conditions), writes))
        };
        let floor = link.floor.load(Ordering::Acquire);
        let outcome = self.send_with_record(!commit.writes.is_empty(), send).await?;
        if let Outcome::Committed(revision) = outcome
            && commit.writes.iter().any(|write| write.value().is_some())
        {
            self.note_revision(floor, revision);
        }
        Ok(outcome.map(|revision| link.version(revision)))
    }

    /// Like [`Self::commit`], for one key that the store removes after `ttl`.
    pub(crate) async fn put_with_ttl(
        &self,
        key: &Key,
        value: &Bytes,
        ttl: Duration,
        conditions: &[Condition],
    ) -> Result<Outcome> {
        let link = &self.link;
        let key = link.namespace.enter(key);
        let send = |record| {
            let conditions = conditions.iter().map(|it| link.condition_to_store(it));
            let conditions = std::iter::once(record).chain(conditions).collect();
            link.registry().put_with_ttl(&key, value.clone(), ttl, conditions)
        };
        let floor = link.floor.load(Ordering::Acquire);
        let outcome = self.send_with_record(true, send).await?;
        if let Outcome::Committed(revision) = outcome {
            self.note_revision(floor, revision);
        }
        Ok(outcome.map(|revision| link.version(revision)))
    }

    /// Stores a ticket. The lock's key is the application's, without the namespace.
    pub(crate) async fn enqueue(&self, ticket: &Ticket) -> Result<Entry> {
        let link = &self.link;
        let mut stored = ticket.clone();
        stored.lock = link.namespace.enter(&ticket.lock);
        let send = |record| link.registry().enqueue(&stored, vec![record]);
        let floor = link.floor.load(Ordering::Acquire);
        let Outcome::Committed(entry) = self.send_with_record(true, send).await? else {
            let message = "a lock cannot be at or below an ephemeral key, because it stores keys below itself";
            return Err(Error::new(ErrorKind::TreeRule, message));
        };
        self.note_revision(floor, entry.created);
        link.entry_from_store(entry).ok_or_else(|| {
            Error::new(ErrorKind::Store, "the back end gave a ticket an invalid key")
        })
    }

    /// Makes sure that none of this client's unanswered requests can still be applied, by replacing
    /// its record if necessary. Returns the store's key of the current record.
    pub(crate) async fn block_late_requests(&self) -> Result<Key> {
        let link = &self.link;
        link.check_writable()?;
        let current = || link.current_record.lock().clone();
        if let Some(record) = current() {
            return Ok(record);
        }
        let replace_record = async {
            let mut record_keys = link.record_keys.lock().await;
            if let Some(record) = current() {
                return Ok(record);
            }
            self.check_lease()?;
            let (key, earlier) = record_keys.propose(link.session_id())?;
            let record = link.namespace.enter(&key);
            let mut required = record_keys.required(link.session_id());
            while !self.replace_records(required.as_ref(), &earlier, &record).await? {
                // An earlier request without a reply may have replaced the required record.
                let gone = || link.abandon(RECORD_GONE);
                required = Some(self.stored_records().await?.pop().ok_or_else(gone)?);
            }
            record_keys.confirm(key, link.session_id());
            *link.current_record.lock() = Some(record.clone());
            Ok(record)
        };
        // Even if the record's outcome is unknown, the caller's own request has not been sent.
        self.await_until_deadline(ErrorKind::Unavailable, replace_record)
            .await
            .map_err(Error::unknown_as_unavailable)
    }

    /// Abandons the session if someone has changed the namespace's record or removed the client's
    /// record.
    pub(crate) async fn check_records(&self) -> Result<()> {
        let (link, key) = (&self.link, NamespaceRecord::key()?);
        let unchanged = link.session.namespace_record.get().map(|read| read.unchanged(key.clone()));
        let entry = self.get_stored(&key).await?;
        if !link.record.is_migrator
            && unchanged.is_some_and(|it| !it.holds(entry.as_ref(), link.session_id()))
        {
            self.check_store_is_set_up().await?;
            return Err(link.abandon(NAMESPACE_CHANGED));
        }
        let record = self.block_late_requests().await?;
        match self
            .await_until_deadline(ErrorKind::Unavailable, link.registry().get(&record))
            .await?
        {
            Some(_) => Ok(()),
            None => {
                self.check_store_is_set_up().await?;
                self.record_is_gone(&record)
            }
        }
    }

    /// Fails if the store has been emptied and not set up again. Reads succeed on such a store, but
    /// commits do not. The session must then go on, because its back end waits until setting up is
    /// safe, while a new session would set the store up at once.
    async fn check_store_is_set_up(&self) -> Result<()> {
        let any_key = self.link.namespace.enter(&NamespaceRecord::key()?);
        self.commit_without_record(Commit::new([Condition::Exists(any_key)], [])).await
    }

    /// Removes all the client's records, including those that late requests created, and stores no
    /// new one.
    pub(in crate::session) async fn remove_records(&self) -> Result<()> {
        let mut records = {
            let mut record_keys = self.link.record_keys.lock().await;
            record_keys.stop_requiring();
            BTreeSet::from_iter(record_keys.all())
        };
        records.extend(self.stored_records().await?);
        for key in records {
            let delete = Write::Delete(self.link.namespace.enter(&key));
            self.commit_without_record(Commit::new([], [delete])).await?;
        }
        Ok(())
    }

    /// The keys of the records that this session has in the store.
    async fn stored_records(&self) -> Result<Vec<Key>> {
        let stored = self.list(&ClientRecord::directory()?, Depth::Children).await?;
        let own = stored.into_iter().filter(|entry| entry.owner == Some(self.link.session_id()));
        Ok(own.map(|entry| entry.key).collect())
    }

    /// Sends a commit that does not require the client's record, so it must be harmless if it is
    /// applied late or twice. Its keys are the store's, with the namespace.
    pub(in crate::session) async fn commit_without_record(&self, commit: Commit) -> Result<()> {
        self.link.check_writable()?;
        let reply = self
            .await_until_deadline(ErrorKind::Unavailable, self.link.registry().commit(commit))
            .await;
        reply.map(drop).map_err(Error::unknown_as_unavailable)
    }

    /// Stores `record` and deletes the earlier ones. Returns false, and changes nothing, if the
    /// `required` record does not exist.
    async fn replace_records(
        &self,
        required: Option<&Key>,
        earlier: &[Key],
        record: &Key,
    ) -> Result<bool> {
        let link = &self.link;
        let unread =
            || Error::new(ErrorKind::Unavailable, "/.registry/namespace has not been read yet");
        let namespace_record = link.session.namespace_record.get().ok_or_else(unread)?;
        let unchanged = namespace_record.unchanged(link.namespace.enter(&NamespaceRecord::key()?));
        let blocker = link.record.blocked_by()?.map(|key| link.namespace.enter(&key));
        let value = to_json(&link.record)?;
        let mut conditions = vec![unchanged];
        conditions.extend(blocker.map(Condition::Absent));
        let index_of_required = conditions.len();
        conditions.extend(required.map(|key| Condition::Exists(link.namespace.enter(key))));
        let replaced: BTreeSet<_> = earlier.iter().chain(required).collect();
        let deletes = replaced.into_iter().map(|key| Write::Delete(link.namespace.enter(key)));
        let commit =
            Commit::new(conditions, deletes.chain([Write::PutEphemeral(record.clone(), value)]));
        let floor = link.floor.load(Ordering::Acquire);
        match link.registry().commit(commit).await? {
            Outcome::Committed(revision) => {
                self.note_revision(floor, revision);
                Ok(true)
            }
            Outcome::ConditionFailed(0) => Err(link.abandon(NAMESPACE_CHANGED)),
            Outcome::ConditionFailed(index) if index == index_of_required => Ok(false),
            Outcome::ConditionFailed(_) => Err(frozen()),
            Outcome::TreeRule(_) => {
                let message =
                    format!("the namespace {} is, or is below, an ephemeral key", link.namespace);
                Err(Error::new(ErrorKind::Config, message))
            }
        }
    }

    /// Sends a request with the client's record as its first condition. In the outcome, the
    /// conditions are numbered without that one.
    async fn send_with_record<T, F>(
        &self,
        writes: bool,
        send: impl Fn(Condition) -> F,
    ) -> Result<Outcome<T>>
    where
        F: Future<Output = Result<Outcome<T>>>,
    {
        let _writing = self.link.migration.commits.read().await;
        loop {
            let record = self.block_late_requests().await?;
            self.check_lease()?;
            let mut in_flight =
                InFlight { link: &self.link, record: &record, may_be_applied: writes };
            let request = send(Condition::Exists(record.clone()));
            let reply = self.await_until_deadline(ErrorKind::OutcomeUnknown, request).await;
            in_flight.may_be_applied &=
                reply.as_ref().is_err_and(|it| it.kind() == ErrorKind::OutcomeUnknown);
            match reply
                .map_err(|error| if writes { error } else { error.unknown_as_unavailable() })?
            {
                Outcome::ConditionFailed(0) => self.record_is_gone(&record)?,
                Outcome::ConditionFailed(index) => return Ok(Outcome::ConditionFailed(index - 1)),
                outcome => return Ok(outcome),
            }
        }
    }

    /// Handles a missing record. That is no error if the client has replaced the record itself.
    fn record_is_gone(&self, record: &Key) -> Result<()> {
        if self.link.current_record.lock().as_ref() != Some(record) {
            return Ok(());
        }
        // If the lease has run out, the next link has replaced the record.
        self.check_lease()?;
        Err(self.link.abandon(RECORD_GONE))
    }

    /// Notes a commit's revision, and abandons the session if the revision has gone back. A store
    /// that was restored from a backup may hold keys that this session removed long ago, such as a
    /// lock's ticket. Ending the session removes them all.
    fn note_revision(&self, floor_when_sent: u64, revision: Version) {
        self.link.floor.store(revision.get(), Ordering::Release);
        if revision.get() <= floor_when_sent {
            self.link.abandon(
                "the store's revision has gone back, for example because a backup was restored",
            );
        }
    }

    /// Nothing may be sent through a link whose lease has run out, because the next link is
    /// cleaning up after it.
    fn check_lease(&self) -> Result<()> {
        if !self.link.lease.is_live() {
            return Err(Error::new(ErrorKind::Unavailable, "the connection to the store was lost"));
        }
        if Instant::now() >= self.deadline {
            return Err(Error::new(ErrorKind::Unavailable, "the store did not answer in time"));
        }
        Ok(())
    }

    pub(in crate::session) async fn await_until_deadline<T>(
        &self,
        kind_without_reply: ErrorKind,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let time_limit = self.deadline.saturating_duration_since(Instant::now());
        self.link.await_reply(time_limit, kind_without_reply, request).await
    }
}

pub(in crate::session) fn frozen() -> Error {
    Error::new(ErrorKind::Unavailable, "the registry is frozen for a migration to another store")
}

/// When dropped, marks the record for replacement if its request may still be applied. That also
/// covers a future that is dropped while it waits.
struct InFlight<'a> {
    link: &'a Link,
    record: &'a Key,
    may_be_applied: bool,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if self.may_be_applied {
            self.link.current_record.lock().take_if(|current| current == self.record);
        }
    }
}
