//! Copies the entries to the target, and verifies the copy.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    ops::Bound,
};

use futures::TryStreamExt;
use rollkeep_api::{Error, ErrorKind, Key, Result, SessionId, Version, Write};
use tokio::time::Instant;

use super::expiring::{self, CopiedWithTtl};
use crate::{Client, Transaction, primitives::batch::Batches};

/// How many transactions are sent to the target at once.
const IN_FLIGHT: usize = 4;

/// The target as a copy of the source. It keeps the keys in memory, but no value.
pub(super) struct TargetCopy<'a> {
    source: &'a Client,
    target: &'a Client,
    /// The condition of every write to the target.
    condition: Transaction,
    /// The target's persistent keys. The value is `None` for a key that an earlier run left behind.
    keys: BTreeMap<Key, Option<Copied>>,
    /// The sessions whose ephemeral keys the last pass found, with one key of each.
    owners: HashMap<SessionId, Key>,
    /// The source's keys with a time to live that the last pass found.
    keys_with_ttl: Vec<Key>,
    /// Those of them that have been stored in the target.
    copied_with_ttl: HashMap<Key, CopiedWithTtl>,
    hasher: RandomState,
    pass: u32,
}

struct Copied {
    version: Version,
    digest: u64,
    /// The last pass that found the key in the source.
    pass: u32,
}

impl<'a> TargetCopy<'a> {
    pub(super) async fn new(
        source: &'a Client,
        target: &'a Client,
        condition: Transaction,
    ) -> Result<Self> {
        let (mut keys, mut with_ttl) = (BTreeMap::new(), Vec::new());
        let mut left_behind = target.scan("/");
        while let Some(entry) = left_behind.try_next().await? {
            if entry.has_ttl() {
                with_ttl.push(entry.key);
            } else {
                keys.insert(entry.key, None);
            }
        }
        // A put on one of these would keep its time to live, and a put below it would be refused.
        target.delete_keys(with_ttl, &condition).await?;
        Ok(Self {
            source,
            target,
            condition,
            keys,
            owners: HashMap::new(),
            keys_with_ttl: Vec::new(),
            copied_with_ttl: HashMap::new(),
            hasher: RandomState::new(),
            pass: 0,
        })
    }

    /// Writes the persistent entries that have changed in the source since the last call. Returns
    /// how many persistent entries there are.
    pub(super) async fn catch_up(&mut self) -> Result<usize> {
        self.put_changed().await?;
        while self.delete_stale().await? {
            self.put_changed().await?;
        }
        Ok(self.keys.len())
    }

    pub(super) fn owners(&self) -> &HashMap<SessionId, Key> {
        &self.owners
    }

    pub(super) fn keys_with_ttl(&self) -> &[Key] {
        &self.keys_with_ttl
    }

    /// Copies the keys with a time to live. Call it once, after the last [`Self::catch_up`].
    pub(super) async fn copy_keys_with_ttl(&mut self) -> Result<()> {
        let keys = std::mem::take(&mut self.keys_with_ttl);
        let digest = |value: &_| self.hasher.hash_one(value);
        self.copied_with_ttl =
            expiring::copy_keys(self.source, self.target, &self.condition, keys, digest).await?;
        Ok(())
    }

    /// Reads the target back. Returns how many entries it has.
    pub(super) async fn verify(mut self) -> Result<usize> {
        let differs = |what: String| {
            Error::new(ErrorKind::Store, format!("the copy differs from the source: {what}"))
        };
        let (mut entries, mut persistent, mut with_ttl) = (self.target.scan("/"), 0, 0);
        while let Some(entry) = entries.try_next().await? {
            let digest = if entry.has_ttl() {
                with_ttl += 1;
                self.copied_with_ttl.remove(&entry.key).map(|copied| copied.digest)
            } else {
                persistent += 1;
                let copied = self.keys.get(&entry.key).and_then(Option::as_ref);
                copied.filter(|_| !entry.is_ephemeral()).map(|copied| copied.digest)
            };
            if digest != Some(self.hasher.hash_one(&entry.value)) {
                return Err(differs(format!("the key {} does not match", entry.key)));
            }
        }
        if persistent != self.keys.len() {
            return Err(differs(format!(
                "the target has {persistent} of {} entries",
                self.keys.len()
            )));
        }
        let now = Instant::now();
        match self.copied_with_ttl.iter().find(|(_, missing)| now < missing.earliest_removal) {
            Some((key, _)) => Err(differs(format!(
                "{key} has disappeared from the target before its time to live was over"
            ))),
            None => Ok(persistent + with_ttl),
        }
    }

    async fn put_changed(&mut self) -> Result<()> {
        self.pass += 1;
        self.owners.clear();
        self.keys_with_ttl.clear();
        let Self { source, target, condition, keys, owners, keys_with_ttl, hasher, pass, .. } =
            self;
        let transactions = async_stream::try_stream! {
            let mut batches = Batches::new(condition.clone());
            for await entry in source.scan("/") {
                let entry = entry?;
                if entry.has_ttl() {
                    keys_with_ttl.push(entry.key);
                    continue;
                }
                if let Some(owner) = entry.owner {
                    owners.insert(owner, entry.key);
                    continue;
                }
                let copied = Copied { version: entry.version, digest: hasher.hash_one(&entry.value), pass: *pass };
                let earlier = keys.insert(entry.key.clone(), Some(copied)).flatten();
                if earlier.is_none_or(|earlier| earlier.version != entry.version)
                    && let Some(full) = batches.push(Write::Put(entry.key, entry.value))
                {
                    yield full;
                }
            }
            if let Some(last) = batches.finish() {
                yield last;
            }
        };
        let target = *target;
        let send =
            |transaction: Transaction| async move { target.commit_repeatable(&transaction).await };
        transactions.try_for_each_concurrent(IN_FLIGHT, send).await
    }

    /// Deletes the keys that the last pass did not find in the source. Deleting a key also deletes
    /// the keys below it. Returns true if that removed a key that the source has, which must then
    /// be copied again.
    async fn delete_stale(&mut self) -> Result<bool> {
        let is_stale =
            |copied: &Option<Copied>| copied.as_ref().is_none_or(|copied| copied.pass != self.pass);
        let mut to_delete: Vec<Key> =
            self.keys.extract_if(.., |_, copied| is_stale(copied)).map(|(key, _)| key).collect();
        let stale = to_delete.len();
        for index in 0..stale {
            let prefix = to_delete[index].prefix();
            let from_prefix =
                self.keys.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
            let below =
                from_prefix.map(|(key, _)| key).take_while(|key| key.as_str().starts_with(&prefix));
            for key in below.cloned().collect::<Vec<_>>() {
                self.keys.remove(&key);
                to_delete.push(key);
            }
        }
        Ok(self.target.delete_keys(to_delete, &self.condition).await? > stale)
    }
}
