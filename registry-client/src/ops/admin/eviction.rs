//! Ends the session of a client that is stuck, to free its locks and keys.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use rollkeep_api::{Condition, Entry, Error, ErrorKind, Key, Result, SessionId, Write};

use crate::{
    Client, Transaction,
    input::invalid,
    primitives::other_sessions::OwnedEntries,
    reserved::{self, ClientRecord},
};

/// How often an eviction starts over, before it gives up on a session that keeps writing.
const MAX_TRIES: usize = 10;
/// How many of a session's keys are deleted at once.
const DELETED_AT_ONCE: usize = 16;

/// What [`Client::evict`] has removed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Eviction {
    /// The name of the evicted client. It is `None` if the session was not among the
    /// [`clients`](Client::clients), for example because it belonged to a program that does not use
    /// Rollkeep.
    pub name: Option<String>,
    /// The session's ephemeral entries, sorted by key. The keys that stood for it in the queues of
    /// locks are not included.
    pub keys: Vec<Entry>,
    /// The keys of the locks that the session held or waited for, sorted.
    pub locks: Vec<Key>,
    /// Whether the store ended the session. It is false on a store that cannot do that, such as
    /// ZooKeeper, where only the session's keys are deleted.
    pub ended_session: bool,
}

impl Client {
    /// Ends another client's session, which removes its locks and ephemeral keys at once. Use it
    /// when a stuck process holds a lock. From then on, the store refuses writes that are fenced
    /// with those locks.
    ///
    /// ```
    /// # use rollkeep::Client;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let (client, stuck) = (Client::connect("memory:evict").await?, Client::connect("memory:evict").await?);
    /// # let _guard = stuck.lock("/locks/report").acquire().await?;
    /// let queue = client.lock("/locks/report").queue().await?;
    /// if let Some(eviction) = client.evict(queue[0].session).await? {
    ///     assert_eq!(eviction.locks, ["/locks/report"]);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// The call reads the whole namespace to find the session's keys. It returns `None` and changes
    /// nothing if the session is not among the [`clients`](Self::clients) and has no key in this
    /// namespace.
    ///
    /// The evicted client is not told beforehand, so it may keep working for a moment after the
    /// next holder has got the lock. If it is alive, it opens a new session and publishes its
    /// registrations again, unless its disconnect strategy is `stop`.
    ///
    /// ZooKeeper cannot end another client's session. There the call first stops the session from
    /// writing, by deleting a reserved key that all its writes require. Then it deletes each key
    /// that the session still owns.
    ///
    /// Fails as [`InvalidInput`](ErrorKind::InvalidInput) for this client's own session and for
    /// [`SessionId::TTL`]. After any other error, some of the keys may already be removed, and it
    /// is safe to call the method again.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, none, some or all of the session's keys may be removed. Call it
    /// again to remove the rest.
    pub async fn evict(&self, session: SessionId) -> Result<Option<Eviction>> {
        let evict = async {
            self.check_writable()?;
            if session == SessionId::TTL {
                return Err(invalid(format!(
                    "{session} is not a session: it marks the keys that have a time to live"
                )));
            }
            if session == self.session().id {
                return Err(invalid(format!("{session} is this client's own session")));
            }
            let mut evictor = Evictor { client: self, session, found: None };
            match evictor.run().await {
                Ok(()) => Ok(evictor.found.map(SeenEntries::into_eviction)),
                Err(error) if evictor.found.is_some() && implies_no_change(&error) => {
                    let message = "the eviction may be incomplete, so run it again";
                    Err(Error::new(ErrorKind::OutcomeUnknown, message).with_source(error))
                }
                Err(error) => Err(error),
            }
        };
        self.observe("evict", None, evict).await
    }
}

struct Evictor<'a> {
    client: &'a Client,
    session: SessionId,
    /// `None` until the session is found to own something.
    found: Option<SeenEntries>,
}

impl Evictor<'_> {
    async fn run(&mut self) -> Result<()> {
        for _ in 0..MAX_TRIES {
            let owned = self.client.entries_owned_by(self.session).await?;
            if owned.entries.is_empty() {
                return Ok(());
            }
            let can_end = self.client.config().plugin().capabilities().ends_other_sessions;
            self.found.get_or_insert_default().add(&owned, can_end);
            let is_done = if can_end {
                self.client.end_owner_of(&owned).await?
            } else {
                self.delete_all(owned.entries).await?
            };
            if is_done {
                return Ok(());
            }
        }
        Err(keeps_writing())
    }

    /// Deletes the client's records, and then the other entries. Returns false if it had a record,
    /// because it could then store more keys after these were listed.
    async fn delete_all(&self, entries: Vec<Entry>) -> Result<bool> {
        let (records, others): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| ClientRecord::is_stored_at(&entry.key));
        let mut directories = BTreeSet::from([ClientRecord::directory()?]);
        directories.extend(records.iter().filter_map(|record| record.key.parent()));
        let mut had_record = !records.is_empty();
        for directory in &directories {
            had_record |= self.delete_records(directory).await?;
        }
        let delete = |entry| self.delete_if_owned(entry);
        stream::iter(others).map(Ok).try_for_each_concurrent(DELETED_AT_ONCE, delete).await?;
        Ok(!had_record)
    }

    /// Deletes the session's records in a directory, and returns whether there was one.
    ///
    /// None may be left when the keys are deleted. A client that still has a record would conclude
    /// that an operator has deleted its registrations, and would not publish them again.
    async fn delete_records(&self, directory: &Key) -> Result<bool> {
        let (mut had_record, mut was_empty) = (false, false);
        for _ in 0..MAX_TRIES {
            let mut records = self.client.list_reserved(directory).await?;
            records.retain(|record| record.owner == Some(self.session));
            // One listing can miss a record that its client is replacing at that moment.
            if records.is_empty() && was_empty {
                return Ok(had_record);
            }
            was_empty = records.is_empty();
            for record in records {
                had_record = true;
                self.delete_if_owned(record).await?;
            }
        }
        Err(keeps_writing())
    }

    /// Leaves the key alone if another session, perhaps the same client's next one, has taken it.
    async fn delete_if_owned(&self, entry: Entry) -> Result<()> {
        let Entry { key, mut version, .. } = entry;
        for _ in 0..MAX_TRIES {
            let delete = Transaction::new()
                .requiring(Condition::Version(key.clone(), version))
                .writing(Write::Delete(key.clone()));
            match self.client.commit_repeatable(&delete).await {
                Err(error) if error.kind() == ErrorKind::ConditionFailed => {}
                result => return result,
            }
            match self.client.get_reserved(&key).await? {
                Some(entry) if entry.owner == Some(self.session) => version = entry.version,
                _ => return Ok(()),
            }
        }
        Err(keeps_writing())
    }
}

/// Everything that the session owned in any listing. The evicted client may remove some of it
/// itself, because it closes the session once it notices the eviction.
#[derive(Default)]
struct SeenEntries {
    name: Option<String>,
    keys: BTreeMap<Key, Entry>,
    locks: BTreeSet<Key>,
    is_ended_by_store: bool,
}

impl SeenEntries {
    fn add(&mut self, owned: &OwnedEntries, is_ended_by_store: bool) {
        self.is_ended_by_store = is_ended_by_store;
        for entry in &owned.entries {
            let key = &entry.key;
            if ClientRecord::is_stored_at(key) {
                self.name = entry.json::<ClientRecord>().ok().map(|record| record.name);
            } else if owned.tickets.contains(key) {
                self.locks.extend(key.parent());
            } else if reserved::inner_namespace(key).is_none() {
                self.keys.insert(key.clone(), entry.clone());
            }
        }
    }

    fn into_eviction(self) -> Eviction {
        Eviction {
            name: self.name,
            keys: self.keys.into_values().collect(),
            locks: self.locks.into_iter().collect(),
            ended_session: self.is_ended_by_store,
        }
    }
}

/// Whether an error of this kind tells the caller that nothing was changed. That is untrue for an
/// eviction that has begun, so the error must be replaced.
fn implies_no_change(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Closed)
}

fn keeps_writing() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "the session keeps writing keys while they are being deleted",
    )
}
