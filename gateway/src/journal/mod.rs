//! Makes changes durable, and loads the tree.
//!
//! The store holds a checkpoint and the journal entries that came after it. Only the gateway that
//! holds the leadership reads or writes them.

mod buckets;
mod checkpoint;
mod layout;
mod load;
#[cfg(feature = "copy")]
mod offline;
#[cfg(test)]
mod tests;
mod writer;

use rollkeep::{Client, Fence, Result, Transaction, Version};
use tokio::sync::watch;

#[cfg(feature = "copy")]
pub(crate) use self::offline::StoppedStore;
pub(crate) use self::{
    buckets::Buckets,
    checkpoint::{Checkpointer, TreeHolder},
    layout::{EntryTimes, JournalEntry, LEADER},
    load::{Loaded, load},
};
use self::{
    layout::{EntryNumber, Owner},
    writer::ChainWriter,
};
use crate::wire::Zxid;

/// Appends entries, one at a time.
#[derive(Debug)]
pub(crate) struct Journal {
    writer: ChainWriter,
    committed: watch::Sender<Committed>,
}

/// How far the journal is durable.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Committed {
    /// The newest entry, and the version of its head. There is no version before the first entry.
    entry: EntryNumber,
    version: Option<Version>,
    pub(crate) zxid: Zxid,
    /// The sum of [`cost_of`] over the entries that were replayed or appended.
    cost: usize,
}

impl Journal {
    fn new(client: &Client, fence: &Fence, committed: Committed) -> Self {
        let newest = committed.version.map(|it| (Owner::Entry(committed.entry).head_key(), it));
        let writer = ChainWriter::new(client, fence, newest);
        Self { writer, committed: watch::Sender::new(committed) }
    }

    pub(crate) fn committed(&self) -> watch::Receiver<Committed> {
        self.committed.subscribe()
    }

    /// Returns once the entry is durable. After an error, or if the call is dropped, the entry may
    /// or may not be stored, and the tree must be loaded again.
    pub(crate) async fn append(&mut self, entry: &JournalEntry) -> Result<()> {
        let before = *self.committed.borrow();
        let number = before.entry.next();
        let content = layout::append(Vec::new(), entry);
        let (version, _) =
            self.writer.put_head(Owner::Entry(number), &content, None, Transaction::new()).await?;
        self.committed.send_replace(Committed {
            entry: number,
            version: Some(version),
            zxid: entry.zxid,
            cost: before.cost + cost_of(content.len()),
        });
        Ok(())
    }
}

/// What an entry of this size costs to keep and to load, in bytes. Each row has a cost of its own.
fn cost_of(bytes: usize) -> usize {
    bytes + 1024
}
