//! What operators do to a whole namespace.

use std::time::Duration;

use futures::TryStreamExt;
use rollkeep_api::{
    Bytes, Commit, Depth, Entry, Error, ErrorKind, Key, Outcome, Result, SessionId, Version, Write,
};

use crate::{
    Client, Transaction,
    input::{self, to_json},
    reserved::{ClientRecord, NamespaceRecord},
    session::{Access, Attempt, unknown_is_unavailable},
};

/// Leaves room for the store's own revisions within a signed 64-bit number.
const HIGHEST_OFFSET: u64 = 1 << 62;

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
        let records = self.manager.observe("clients", None, self.list_reserved(&directory)).await?;
        let mut clients: Vec<_> = records.into_iter().filter_map(describe).collect();
        clients.sort_by(|a, b| (&a.name, a.session).cmp(&(&b.name, b.session)));
        clients.dedup();
        Ok(clients)
    }

    /// Lifts every version and fencing token in the namespace above `number`.
    ///
    /// Call it after the store was restored from a backup, with a number above all that were handed
    /// out. Every client, this one included, then opens a new session: locks are lost, and
    /// registrations are published again. Another client whose disconnect strategy is `stop` ends.
    pub async fn raise_revision(&self, number: u64) -> Result<()> {
        let client = self.clone();
        let raise = async move { client.raise_offset(number).await };
        let raise = self.manager.in_task(Access::Write, raise);
        self.manager.observe("raise-revision", None, raise).await
    }

    async fn raise_offset(&self, number: u64) -> Result<()> {
        if number > HIGHEST_OFFSET {
            return Err(input::invalid(format!("{number} is past the limit of {HIGHEST_OFFSET}")));
        }
        let key = &NamespaceRecord::key()?;
        let write_record = |attempt: Attempt| async move {
            let entry = attempt.get(key).await?;
            let record = NamespaceRecord::read(entry)?;
            let raised = to_json(&record.opened(number))?;
            let commit =
                Commit::new([record.unchanged(key.clone())], [Write::Put(key.clone(), raised)]);
            match attempt.commit(&commit).await.map_err(unknown_is_unavailable)? {
                Outcome::Committed(_) => Ok(()),
                _ => {
                    Err(Error::new(ErrorKind::Unavailable, "the namespace's record keeps changing"))
                }
            }
        };
        self.manager.expect_disconnect();
        self.manager.retry(write_record).await?;
        // A client whose record is gone can commit nothing until it has read the new offset.
        let expel = |attempt: Attempt| async move {
            let raised = attempt.get(key).await?.map(|entry| entry.version);
            for record in attempt.list(&ClientRecord::directory()?, Depth::Children).await? {
                if Some(record.version) < raised && record.owner != Some(attempt.link.session_id())
                {
                    let attempt = self.manager.attempt_on(attempt.link.clone());
                    let commit = Commit::new([], [Write::Delete(record.key)]);
                    attempt.commit(&commit).await.map_err(unknown_is_unavailable)?;
                }
            }
            self.manager.expect_disconnect();
            attempt.link.abandon("the revision was raised");
            Ok(())
        };
        self.manager.retry(expel).await
    }

    /// A version above every version and token that has been handed out in the namespace.
    pub(crate) async fn latest_version(&self) -> Result<Version> {
        let mark = |attempt: Attempt| async move {
            let key =
                Key::parse("/.registry/marks")?.join(&attempt.link.session_id().to_string())?;
            let write = Transaction::new().writing(Write::PutEphemeral(key, Bytes::new()));
            write.send(&attempt).await.map_err(unknown_is_unavailable)
        };
        self.manager.retry_in_task(Access::Write, mark).await
    }

    pub(crate) async fn namespace_record(&self) -> Result<NamespaceRecord> {
        NamespaceRecord::read(self.get_reserved(&NamespaceRecord::key()?).await?)
    }

    pub(crate) async fn get_reserved(&self, key: &Key) -> Result<Option<Entry>> {
        let key = key.clone();
        let get = move |attempt: Attempt| {
            let key = key.clone();
            async move { attempt.get(&key).await }
        };
        self.manager.retry_in_task(Access::Read, get).await
    }

    /// The entries directly below one of the client's own directories.
    pub(crate) async fn list_reserved(&self, directory: &Key) -> Result<Vec<Entry>> {
        let directory = directory.clone();
        let list = move |attempt: Attempt| attempt.pages(&directory, Depth::Children).try_concat();
        self.manager.retry_in_task(Access::Read, list).await
    }
}
