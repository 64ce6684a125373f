//! Copies the persistent entries to the target, and verifies the copy.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    ops::Bound,
};

use futures::TryStreamExt;
use rollkeep_api::{Error, ErrorKind, Key, Result, SessionId, Version, Write};

use crate::{Client, Transaction, primitives::batch::Batches};

/// How many transactions are sent to the target at once.
const IN_FLIGHT: usize = 4;

/// The target as a copy of the source. It keeps the keys in memory, but no value.
pub(super) struct TargetCopy<'a> {
    source: &'a Client,
    target: &'a Client,
    /// The condition of every write to the target.
    guard: Transaction,
    /// The target's keys. The value is `None` for a key that an earlier run left behind.
    keys: BTreeMap<Key, Option<Copied>>,
    /// The sessions whose ephemeral keys the last pass found, with one key of each.
    owners: HashMap<SessionId, Key>,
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
        guard: Transaction,
    ) -> Result<Self> {
        let keys = target.scan("/").map_ok(|entry| (entry.key, None)).try_collect().await?;
        Ok(Self {
            source,
            target,
            guard,
            keys,
            owners: HashMap::new(),
            hasher: RandomState::new(),
            pass: 0,
        })
    }

    /// Writes what has changed in the source since the last call. Returns how many entries there are.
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

    /// Reads the target back. Returns how many entries it has.
    pub(super) async fn verify(&self) -> Result<usize> {
        let differs = |what: String| {
            Error::new(ErrorKind::Store, format!("the copy differs from the source: {what}"))
        };
        let (mut entries, mut count) = (self.target.scan("/"), 0);
        while let Some(entry) = entries.try_next().await? {
            let digest =
                self.keys.get(&entry.key).and_then(Option::as_ref).map(|copied| copied.digest);
            if entry.is_ephemeral() || digest != Some(self.hasher.hash_one(&entry.value)) {
                return Err(differs(format!("at {}", entry.key)));
            }
            count += 1;
        }
        if count != self.keys.len() {
            return Err(differs(format!("it has {count} of {} entries", self.keys.len())));
        }
        Ok(count)
    }

    async fn put_changed(&mut self) -> Result<()> {
        self.pass += 1;
        self.owners.clear();
        let Self { source, target, guard, keys, owners, hasher, pass } = self;
        let transactions = async_stream::try_stream! {
            let mut batches = Batches::new(guard.clone());
            for await entry in source.scan("/") {
                let entry = entry?;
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
        Ok(self.target.delete_keys(to_delete, &self.guard).await? > stale)
    }
}
