//! The directories that may have become empty, and wait to be checked.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use rollkeep_api::Key;
use tokio::sync::Notify;

use crate::layout::{Node, is_empty_directory};

/// The most directories that wait for a look. A sweep finds any others.
const BACKLOG: usize = 65_536;

/// The directories that may be empty.
#[derive(Default)]
pub(crate) struct Chores {
    suspects: Mutex<BTreeSet<Key>>,
    /// Those being looked at, kept in case that is interrupted.
    under_way: Mutex<BTreeSet<Key>>,
    pub added: Notify,
}

impl Chores {
    /// Notes that a key has gone.
    pub fn note_gone(&self, key: &Key) {
        self.add(key.parent());
    }

    /// Notes the empty directories among some znodes.
    pub fn note_empty(&self, nodes: &[(Key, Node)]) {
        let empty = nodes.iter().filter(|(_, node)| is_empty_directory(&node.stat));
        self.add(empty.map(|(key, _)| key.clone()));
    }

    fn add(&self, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            let mut suspects = self.suspects.lock();
            if suspects.len() < BACKLOG && suspects.insert(key) {
                self.added.notify_one();
            }
        }
    }

    /// Returns the directories to check. They stay in the queue until [`Self::finish_batch`].
    pub fn start_batch(&self) -> BTreeSet<Key> {
        let mut under_way = self.under_way.lock();
        if under_way.len() < BACKLOG {
            under_way.append(&mut self.suspects.lock());
        }
        under_way.clone()
    }

    pub fn finish_batch(&self) {
        self.under_way.lock().clear();
    }
}
