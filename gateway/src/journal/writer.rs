//! Writes to the store for the gateway that serves.

use std::time::Duration;

use rollkeep::{Client, Error, ErrorKind, Fence, Result, Transaction, Version, limits};

use super::layout::{Blob, Head, Owner};
use crate::random;

/// The most content that a head holds itself.
const HEAD_BYTES: usize = 128 * 1024;
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Makes a chain of writes. Each is fenced by the leadership, and requires the version of the write
/// before it. The fence alone is not enough: it can survive a failover of the store that lost the
/// latest commits.
///
/// Every call waits through an outage of the store, until the leadership is lost.
#[derive(Debug)]
pub(super) struct ChainWriter {
    pub(super) client: Client,
    fence: Fence,
    previous: Option<(String, Version)>,
}

impl ChainWriter {
    pub(super) fn new(client: &Client, fence: &Fence, previous: Option<(String, Version)>) -> Self {
        Self { client: client.clone(), fence: fence.clone(), previous }
    }

    /// Writes an entry or a manifest. Returns the head's version, and its blob if it needed one.
    pub(super) async fn put_head(
        &mut self,
        owner: Owner,
        content: &[u8],
        replaces: Option<Version>,
        conditions: Transaction,
    ) -> Result<(Version, Option<Blob>)> {
        let blob = match content.len() {
            ..=HEAD_BYTES => None,
            _ => Some(self.put_blob(owner, content).await?),
        };
        let head = blob.map_or(Head::Whole(content), Head::InParts).encode();
        Ok((self.put(owner.head_key(), &head, replaces, conditions).await?, blob))
    }

    pub(super) async fn put_blob(&mut self, owner: Owner, content: &[u8]) -> Result<Blob> {
        let mut blob = Blob { id: u64::from_ne_bytes(random::bytes()), parts: 0 };
        for part in content.chunks(limits::VALUE_BYTES) {
            self.put(owner.part_key(blob.id, blob.parts), part, None, Transaction::new()).await?;
            blob.parts += 1;
        }
        Ok(blob)
    }

    pub(super) async fn delete(&self, keys: &[String]) -> Result<()> {
        let transaction = keys.iter().fold(self.chained(Transaction::new()), Transaction::delete);
        retry_until_answered(|| self.client.commit(transaction.clone())).await.map(drop)
    }

    /// Sets a key that must be absent, or must have the version `replaces`.
    async fn put(
        &mut self,
        key: String,
        value: &[u8],
        replaces: Option<Version>,
        conditions: Transaction,
    ) -> Result<Version> {
        let mut transaction = match replaces {
            Some(version) => self.chained(conditions).if_version(&key, version),
            None => self.chained(conditions).if_absent(&key),
        }
        .put(&key, value);
        let mut may_be_applied = false;
        let version = loop {
            let error = match self.client.commit(transaction.clone()).await {
                Ok(version) => break version,
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::OutcomeUnknown => may_be_applied = true,
                ErrorKind::Unavailable => tokio::time::sleep(RETRY_DELAY).await,
                // An earlier attempt may be what is in the way. Finding the value does not show
                // that it is durable, so it is written again over itself.
                ErrorKind::ConditionFailed if may_be_applied => {
                    let found = retry_until_answered(|| self.client.get(&key)).await?;
                    let own = found.filter(|entry| entry.value == value).ok_or(error)?;
                    let again =
                        Transaction::new().fenced(&self.fence).if_version(&key, own.version);
                    (transaction, may_be_applied) = (again.put(&key, value), false);
                }
                _ => return Err(error),
            }
        };
        self.previous = Some((key, version));
        Ok(version)
    }

    fn chained(&self, transaction: Transaction) -> Transaction {
        let transaction = transaction.fenced(&self.fence);
        match &self.previous {
            Some((key, version)) => transaction.if_version(key, *version),
            None => transaction,
        }
    }
}

/// Repeats a call until the store answers it. The call must be safe to apply twice.
///
/// The client's own retries are not enough here. They end at the request timeout, and they do not
/// repeat a transaction whose outcome is unknown. A gateway must go on for as long as it holds the
/// leadership, and it drops this call when it loses that.
pub(super) async fn retry_until_answered<T, F>(call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let is_unanswered =
        |error: &Error| matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown);
    loop {
        match call().await {
            Err(error) if is_unanswered(&error) => tokio::time::sleep(RETRY_DELAY).await,
            result => return result,
        }
    }
}
