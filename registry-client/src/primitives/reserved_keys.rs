//! Reads and writes of the keys under `/.registry`, which the public calls refuse.

use futures::TryStreamExt;
use rollkeep_api::{Commit, Depth, Entry, Error, ErrorKind, Key, Outcome, Result, Version, Write};

use crate::{
    Client,
    input::{self, to_json},
    reserved::{ClientRecord, NamespaceRecord},
    session::{Attempt, CallKind},
};

impl Client {
    /// Raises the namespace's version offset to `number`, and makes every client open a new session.
    pub(crate) async fn raise_offset(&self, number: u64) -> Result<()> {
        let client = self.clone();
        self.manager
            .in_task(CallKind::Write, async move { client.store_offset(number).await })
            .await
    }

    async fn store_offset(&self, number: u64) -> Result<()> {
        input::check_offset(number)?;
        let key = &NamespaceRecord::key()?;
        let write_record = |attempt: Attempt| async move {
            let entry = attempt.get(key).await?;
            let record = NamespaceRecord::read(entry)?;
            let raised = to_json(&record.opened(number))?;
            let commit =
                Commit::new([record.unchanged(key.clone())], [Write::Put(key.clone(), raised)]);
            match attempt.commit(&commit).await.map_err(Error::unknown_as_unavailable)? {
                Outcome::Committed(_) => Ok(()),
                _ => Err(Error::new(
                    ErrorKind::Unavailable,
                    "other clients keep changing /.registry/namespace",
                )),
            }
        };
        self.manager.expect_disconnect();
        self.manager.retry(write_record).await?;
        // A client whose record is gone can commit nothing until it has read the new offset.
        let remove_client_records = |attempt: Attempt| async move {
            let raised = attempt.get(key).await?.map(|entry| entry.version);
            for record in attempt.list(&ClientRecord::directory()?, Depth::Children).await? {
                if Some(record.version) < raised && record.owner != Some(attempt.link.session_id())
                {
                    let attempt = self.manager.attempt_on(attempt.link.clone());
                    let commit = Commit::new([], [Write::Delete(record.key)]);
                    attempt.commit(&commit).await.map_err(Error::unknown_as_unavailable)?;
                }
            }
            self.manager.expect_disconnect();
            attempt.link.abandon("the revision was raised");
            Ok(())
        };
        self.manager.retry(remove_client_records).await
    }

    /// A version at least as high as every version and token that the namespace has handed out.
    /// It works on a read-only client.
    pub(crate) async fn latest_version(&self) -> Result<Version> {
        let manager = self.manager.clone();
        let read = move |attempt: Attempt| {
            let manager = manager.clone();
            async move {
                let version = attempt.latest_version().await?;
                // The version is too low if the client has not yet heard of a raised revision.
                manager.check_records(&attempt).await.map(|()| version)
            }
        };
        self.manager.retry_in_task(CallKind::Read, read).await
    }

    /// A version above every version and token that the namespace has handed out. It takes a write.
    pub(crate) async fn new_version(&self) -> Result<Version> {
        let mark = |attempt: Attempt| async move { attempt.store_mark().await };
        self.manager.retry_in_task(CallKind::Write, mark).await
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
        self.manager.retry_in_task(CallKind::Read, get).await
    }

    /// The entries directly below a directory under `/.registry`.
    pub(crate) async fn list_reserved(&self, directory: &Key) -> Result<Vec<Entry>> {
        let directory = directory.clone();
        let list = move |attempt: Attempt| attempt.pages(&directory, Depth::Children).try_concat();
        self.manager.retry_in_task(CallKind::Read, list).await
    }
}
