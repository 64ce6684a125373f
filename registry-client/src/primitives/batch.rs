//! Bulk writes, in as few transactions as the limits allow.

use std::cmp::Reverse;

use rollkeep_api::{Condition, Error, Key, Result, Write};

use crate::{Client, Transaction, input::Size, session::CallKind};

/// Packs writes into transactions. The caller must not give a key twice, or a key below one that it
/// deletes.
pub(crate) struct Batches {
    /// A transaction with the shared conditions and no writes.
    empty: Transaction,
    open: Option<(Transaction, Size)>,
}

impl Batches {
    /// Each transaction gets the conditions of `shared`.
    pub(crate) fn new(shared: Transaction) -> Self {
        Self { empty: shared, open: None }
    }

    /// Adds a write. If the current transaction is full, returns it and starts a new one with this
    /// write.
    pub(crate) fn push(&mut self, write: Write) -> Option<Transaction> {
        self.push_if(None, write)
    }

    /// Like [`Self::push`], with a condition that goes into the same transaction.
    pub(crate) fn push_if(
        &mut self,
        condition: Option<Condition>,
        write: Write,
    ) -> Option<Transaction> {
        let fits = |size: &mut Size| {
            condition.iter().for_each(|condition| size.require(condition));
            size.add(&write)
        };
        let full = self.open.take_if(|(_, size)| !fits(size));
        let (transaction, size) = self.open.take().unwrap_or_else(|| {
            let mut size = self.empty.size();
            fits(&mut size);
            (self.empty.clone(), size)
        });
        self.open = Some((
            condition.into_iter().fold(transaction, Transaction::requiring).writing(write),
            size,
        ));
        full.map(|(transaction, _)| transaction)
    }

    /// The last transaction, unless it has no write.
    pub(crate) fn finish(self) -> Option<Transaction> {
        self.open.map(|(transaction, _)| transaction)
    }
}

impl Client {
    /// Commits a transaction that is within the limits, and that does no harm if applied twice.
    pub(crate) async fn commit_repeatable(&self, transaction: &Transaction) -> Result<()> {
        let transaction = transaction.clone();
        let send = move |attempt| {
            let transaction = transaction.clone();
            async move { transaction.send(&attempt).await.map_err(Error::unknown_as_unavailable) }
        };
        self.manager.retry_in_task(CallKind::Write, send).await.map(drop)
    }

    /// Deletes keys, deepest first, and returns their number.
    pub(crate) async fn delete_keys(
        &self,
        mut keys: Vec<Key>,
        shared: &Transaction,
    ) -> Result<usize> {
        let depth = |key: &Key| key.segments().count();
        keys.sort_by_cached_key(|key| (Reverse(depth(key)), key.clone()));
        for level in keys.chunk_by(|a, b| depth(a) == depth(b)) {
            let mut batches = Batches::new(shared.clone());
            for key in level {
                if let Some(full) = batches.push(Write::Delete(key.clone())) {
                    self.commit_repeatable(&full).await?;
                }
            }
            if let Some(last) = batches.finish() {
                self.commit_repeatable(&last).await?;
            }
        }
        Ok(keys.len())
    }
}
