//! Writes checkpoints while the gateway serves, and deletes what they make unnecessary.
//!
//! A checkpoint writes the changed buckets under new ids, and then a manifest that names all the
//! buckets. A loader sees none of it until the manifest is there, so a crash at any step is safe.

use std::{collections::HashSet, ops::Bound};

use parking_lot::Mutex;
use rollkeep::{Client, Error, ErrorKind, Fence, Result, Transaction, Version};
use tokio::sync::watch;

use super::{
    Buckets, Committed,
    layout::{self, BUCKETS, EntryNumber, JOURNAL, Manifest, Owner, PARTS},
    writer::{ChainWriter, retry_until_answered},
};
use crate::tree::Tree;

/// How many keys one commit deletes. Parts are larger than heads, and a store may copy a deleted
/// value into its own log.
const HEADS_AT_ONCE: usize = 64;
const PARTS_AT_ONCE: usize = 16;

/// Holds a tree, and marks each change of it in the buckets.
pub(crate) trait TreeHolder {
    fn tree_and_buckets(&mut self) -> (&Tree, &mut Buckets);
}

#[derive(Debug)]
pub(crate) struct Checkpointer {
    writer: ChainWriter,
    manifest: Option<Version>,
    /// The journal's cost at the last checkpoint's watermark.
    cost_at_watermark: usize,
}

impl Checkpointer {
    pub(super) fn new(client: &Client, fence: &Fence, manifest: Option<Version>) -> Self {
        let previous = manifest.map(|version| (Owner::Checkpoint.head_key(), version));
        Self { writer: ChainWriter::new(client, fence, previous), manifest, cost_at_watermark: 0 }
    }

    /// Waits until the journal has grown by `least` bytes, and by half of what a checkpoint would
    /// write. So checkpoints cost at most about twice as much as the journal, however large the
    /// tree is.
    pub(crate) async fn wait_until_due(
        &self,
        holder: &Mutex<impl TreeHolder>,
        committed: &mut watch::Receiver<Committed>,
        least: usize,
    ) -> Result<()> {
        loop {
            let changed_bytes = holder.lock().tree_and_buckets().1.changed_bytes();
            let due = self.cost_at_watermark.saturating_add(least.max(changed_bytes / 2));
            if committed.borrow().cost >= due {
                return Ok(());
            }
            wait_for(committed, |now| now.cost >= due).await?;
        }
    }

    pub(crate) async fn write(
        &mut self,
        holder: &Mutex<impl TreeHolder>,
        committed: &mut watch::Receiver<Committed>,
    ) -> Result<()> {
        let start = *committed.borrow();
        self.write_buckets(holder).await?;
        let (zxid, sessions, buckets) = {
            let mut holder = holder.lock();
            let (tree, buckets) = holder.tree_and_buckets();
            (tree.zxid(), tree.sessions().clone(), buckets.blobs())
        };
        // The tree is ahead of the journal, so the buckets may hold changes that a crash would undo.
        let end = wait_for(committed, |now| now.zxid >= zxid).await?;
        let conditions = match end.version {
            Some(version) => {
                Transaction::new().if_version(Owner::Entry(end.entry).head_key(), version)
            }
            None => Transaction::new(),
        };
        let manifest =
            Manifest { watermark: start.entry, newest: end.entry, zxid, sessions, buckets };
        let content = layout::append(Vec::new(), &manifest);
        let (version, own_blob) =
            self.writer.put_head(Owner::Checkpoint, &content, self.manifest, conditions).await?;
        (self.manifest, self.cost_at_watermark) = (Some(version), start.cost);

        // The watermark's own entry stays, because it may be the newest.
        let is_covered = |number| EntryNumber(number) < start.entry;
        self.delete_from(JOURNAL, HEADS_AT_ONCE, is_covered).await?;
        self.delete_from(PARTS, PARTS_AT_ONCE, is_covered).await?;
        let used: HashSet<_> = manifest.buckets.iter().chain(&own_blob).map(|it| it.id).collect();
        self.delete_from(BUCKETS, PARTS_AT_ONCE, |id| !used.contains(&id)).await
    }

    async fn write_buckets(&mut self, holder: &Mutex<impl TreeHolder>) -> Result<()> {
        let mut done = Bound::Unbounded;
        loop {
            let next = {
                let mut holder = holder.lock();
                let (tree, buckets) = holder.tree_and_buckets();
                buckets.encode_next(tree, done.as_ref())
            };
            let Some((first, content)) = next else { return Ok(()) };
            let blob = self.writer.put_blob(Owner::Checkpoint, &content).await?;
            holder.lock().tree_and_buckets().1.stored(&first, blob);
            done = Bound::Excluded(first);
        }
    }

    /// Deletes keys by the number that their names start with. It lists the directory, so it also
    /// finds what a gateway left behind when it crashed.
    async fn delete_from(
        &self,
        directory: &str,
        at_once: usize,
        is_unused: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let mut keys = retry_until_answered(|| self.writer.client.children(directory)).await?;
        keys.retain(|name| layout::leading_number(name).is_some_and(&is_unused));
        keys.iter_mut().for_each(|name| *name = format!("{directory}/{name}"));
        for keys in keys.chunks(at_once) {
            self.writer.delete(keys).await?;
        }
        Ok(())
    }
}

async fn wait_for(
    committed: &mut watch::Receiver<Committed>,
    condition: impl FnMut(&Committed) -> bool,
) -> Result<Committed> {
    let reached = committed.wait_for(condition).await.map(|now| *now);
    reached.map_err(|_| Error::new(ErrorKind::Lost, "the journal has stopped"))
}
