//! Loads the tree: the checkpoint, and then the journal entries after it.

use std::{collections::BTreeMap, pin::pin};

use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{Client, Entry, Fence, Result};
use serde::de::DeserializeOwned;

use super::{
    Buckets, Checkpointer, Committed, Journal, cost_of,
    layout::{
        self, Blob, CHECKPOINT, EntryNumber, EntryTimes, Head, JOURNAL, JournalEntry, Manifest,
        Owner, damaged,
    },
};
use crate::tree::{Change, Tree};

const BUCKETS_AT_ONCE: usize = 4;

/// The stored tree, and what is needed to go on storing it.
#[derive(Debug)]
pub(crate) struct Loaded {
    pub(crate) tree: Tree,
    pub(crate) buckets: Buckets,
    pub(crate) journal: Journal,
    pub(crate) checkpointer: Checkpointer,
    /// The times of the newest entry, if there is one.
    pub(crate) times: Option<EntryTimes>,
}

/// The caller must hold the leadership, so that no other gateway deletes a value during the load.
pub(crate) async fn load(client: &Client, fence: &Fence) -> Result<Loaded> {
    let head = client.get(CHECKPOINT).await?;
    let mut buckets = Buckets::new();
    let (mut tree, watermark, newest) = match &head {
        Some(head) => {
            let (manifest, _) = read_head::<Manifest>(client, Owner::Checkpoint, head).await?;
            let tree = read_checkpoint(client, &manifest, &mut buckets).await?;
            (tree, manifest.watermark, manifest.newest)
        }
        None => (Tree::new(), EntryNumber::default(), EntryNumber::default()),
    };

    let mut heads = list_journal(client, watermark).await?;
    let mut committed = Committed { entry: watermark, version: None, zxid: tree.zxid(), cost: 0 };
    let mut times = None;
    // The watermark's own entry is not replayed, but must be there: it may be the newest.
    let first = watermark.max(EntryNumber(1));
    let last = heads.last_key_value().map_or(newest, |(&number, _)| number.max(newest));
    for number in (first.0..=last.0).map(EntryNumber) {
        let missing = || damaged(format!("entry {} of the journal is missing", number.0));
        let head = heads.remove(&number).ok_or_else(missing)?;
        let (entry, bytes) = read_head::<JournalEntry>(client, Owner::Entry(number), &head).await?;
        if number > watermark {
            for change in entry.changes {
                change.key().inspect(|key| buckets.mark_changed(key));
                tree.apply(change);
            }
            tree.raise_zxid(entry.zxid);
            committed.cost += cost_of(bytes);
        }
        (committed.entry, committed.version) = (number, Some(head.version));
        times = Some(entry.times);
        // The client's heartbeats may share this thread.
        tokio::task::consume_budget().await;
    }
    committed.zxid = tree.zxid();
    tree.check().map_err(damaged)?;
    Ok(Loaded {
        tree,
        buckets,
        journal: Journal::new(client, fence, committed),
        checkpointer: Checkpointer::new(client, fence, head.map(|head| head.version)),
        times,
    })
}

async fn read_checkpoint(
    client: &Client,
    manifest: &Manifest,
    buckets: &mut Buckets,
) -> Result<Tree> {
    let mut tree = Tree::default();
    tree.raise_zxid(manifest.zxid);
    for (&id, &session) in &manifest.sessions {
        tree.apply(Change::SessionOpened { id, session });
    }
    let read =
        |blob| async move { read_blob(client, Owner::Checkpoint, blob).await.map(|it| (blob, it)) };
    let mut contents =
        pin!(stream::iter(manifest.buckets.clone()).map(read).buffered(BUCKETS_AT_ONCE));
    while let Some((blob, content)) = contents.try_next().await? {
        let mut rest = content.as_slice();
        while !rest.is_empty() {
            let ((key, node), after) = postcard::take_from_bytes(rest).map_err(damaged)?;
            if rest.len() == content.len() {
                buckets.add_loaded(Clone::clone(&key), blob, content.len());
            }
            tree.apply(Change::Created { key, node });
            rest = after;
        }
    }
    Ok(tree)
}

/// The heads of the entries from `first` on.
async fn list_journal(client: &Client, first: EntryNumber) -> Result<BTreeMap<EntryNumber, Entry>> {
    let mut heads = BTreeMap::new();
    let mut listing = pin!(client.scan(JOURNAL));
    while let Some(head) = listing.try_next().await? {
        let number = layout::leading_number(head.key.name()).map(EntryNumber);
        if let Some(number) = number.filter(|&number| number >= first) {
            heads.insert(number, head);
        }
    }
    Ok(heads)
}

/// Returns the content of a head, and its size when encoded.
async fn read_head<T: DeserializeOwned>(
    client: &Client,
    owner: Owner,
    head: &Entry,
) -> Result<(T, usize)> {
    let decode = |content: &[u8]| Ok((layout::decode(content)?, content.len()));
    match Head::decode(&head.value)? {
        Head::Whole(content) => decode(content),
        Head::InParts(blob) => decode(&read_blob(client, owner, blob).await?),
    }
}

async fn read_blob(client: &Client, owner: Owner, blob: Blob) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    for key in (0..blob.parts).map(|index| owner.part_key(blob.id, index)) {
        let part = client.get(&key).await?.ok_or_else(|| damaged(format!("{key} is missing")))?;
        content.extend_from_slice(&part.value);
    }
    Ok(content)
}
