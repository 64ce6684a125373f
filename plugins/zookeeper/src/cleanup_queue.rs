//! The directories that may have become empty, and wait to be checked.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use rollkeep_api::{Access, Key};
use tokio::sync::Notify;

use crate::layout::{Node, is_empty_directory};

/// The most directories in the queue. The periodic sweep finds any others.
const BACKLOG: usize = 65_536;

/// The directories that may be empty.
pub(crate) struct CleanupQueue {
    /// A read-only session removes no directories, so its queue stays empty.
    pub is_enabled: bool,
    candidates: Mutex<BTreeSet<Key>>,
    /// The directories that are being checked. They are kept in case the check is interrupted.
    under_way: Mutex<BTreeSet<Key>>,
    pub added: Notify,
}

impl CleanupQueue {
    pub fn new(access: Access) -> Self {
        let (candidates, under_way, added) = Default::default();
        Self { is_enabled: access == Access::ReadWrite, candidates, under_way, added }
    }

    /// Queues the parent of a key that was deleted.
    pub fn note_gone(&self, key: &Key) {
        self.add(key.parent());
    }

    /// Queues the empty directories among these znodes.
    pub fn note_empty(&self, nodes: &[(Key, Node)]) {
        let empty = nodes.iter().filter(|(_, node)| is_empty_directory(&node.stat));
        self.add(empty.map(|(key, _)| key.clone()));
    }

    fn add(&self, keys: impl IntoIterator<Item = Key>) {
        for key in keys.into_iter().filter(|_| self.is_enabled) {
            let mut candidates = self.candidates.lock();
            if candidates.len() < BACKLOG && candidates.insert(key) {
                self.added.notify_one();
            }
        }
    }

    /// Returns the directories to check. They stay in the queue until [`Self::finish_batch`].
    pub fn start_batch(&self) -> BTreeSet<Key> {
        let mut under_way = self.under_way.lock();
        if under_way.len() < BACKLOG {
            under_way.append(&mut self.candidates.lock());
        }
        under_way.clone()
    }

    pub fn finish_batch(&self) {
        self.under_way.lock().clear();
    }
}
