//! Getting a stuck client out of the way.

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
const PASSES: usize = 10;
/// How many of a session's keys are deleted at once.
const DELETED_AT_ONCE: usize = 16;

/// What [`Client::evict`] has removed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Eviction {
    /// The client's name; `None` if the session had no client record, as with another program's.
    pub name: Option<String>,
    /// The session's ephemeral entries, sorted by key, without the tickets of locks.
    pub keys: Vec<Entry>,
    /// The locks that it held or waited for, sorted.
    pub locks: Vec<Key>,
    /// Whether the store ended the session. If not, the client's record and keys were deleted.
    pub ended_session: bool,
}

impl Client {
    /// Ends another client's session, so that its locks and ephemeral keys go at once. The store
    /// then refuses writes that are fenced by those locks.
    ///
    /// Returns `None`, and changes nothing, if the session has no client record and no key in this
    /// namespace. To find its keys, the call reads the whole namespace.
    ///
    /// The evicted client is not asked. It may go on working for a moment after the next holder has
    /// its lock. If it is alive, it opens a new session and publishes its registrations again,
    /// unless its disconnect strategy is `stop`.
    ///
    /// ZooKeeper cannot end another client's session. There the call deletes the client's record,
    /// without which it cannot write, and then each key that the session still owns.
    ///
    /// Fails as [`InvalidInput`](ErrorKind::InvalidInput) for this client's own session and for
    /// [`SessionId::TTL`]. After any other error some keys may be gone, and it is safe to call again.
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
    /// # Cancel safety
    ///
    /// If the call is dropped, the session may have lost none, some or all of its keys. Call it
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
                Ok(()) => Ok(evictor.found.map(Found::into_eviction)),
                Err(error) if evictor.found.is_some() && is_cut_short(&error) => {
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
    found: Option<Found>,
}

impl Evictor<'_> {
    async fn run(&mut self) -> Result<()> {
        for _ in 0..PASSES {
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
        for _ in 0..PASSES {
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
        for _ in 0..PASSES {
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

/// All that the session was seen to own. Some of it may be removed by its own client, which closes
/// the session once it notices the eviction.
#[derive(Default)]
struct Found {
    name: Option<String>,
    keys: BTreeMap<Key, Entry>,
    locks: BTreeSet<Key>,
    is_ended_by_store: bool,
}

impl Found {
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

/// Whether the error is of a kind that would tell the caller that nothing was changed, although it
/// can come at any step.
fn is_cut_short(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Closed)
}

fn keeps_writing() -> Error {
    Error::new(ErrorKind::Unavailable, "the session keeps writing its keys again")
}
