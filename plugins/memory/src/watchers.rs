//! The store's watches, by the key that each starts from.

use std::collections::HashMap;

use rollkeep_api::{Change, Key, SessionId, Watch};
use tokio::sync::mpsc;

/// How many changes a watcher may fall behind before its stream is ended.
const WATCH_BUFFER: usize = 4096;

#[derive(Default)]
pub(crate) struct Watchers {
    by_key: HashMap<Key, Vec<Watcher>>,
    /// How many watchers may be added before those with dropped streams are removed. It grows with
    /// the number that were kept, so the removal takes constant time for each added watcher.
    adds_until_cleanup: usize,
}

struct Watcher {
    session: SessionId,
    watch: Watch,
    changes: mpsc::Sender<Change>,
}

impl Watchers {
    /// Returns the queue of the watch's changes.
    pub(crate) fn add(&mut self, session: SessionId, watch: Watch) -> mpsc::Receiver<Change> {
        match self.adds_until_cleanup.checked_sub(1) {
            Some(adds) => self.adds_until_cleanup = adds,
            None => self.retain(|watcher| !watcher.changes.is_closed()),
        }
        let (changes, queue) = mpsc::channel(WATCH_BUFFER);
        self.by_key.entry(watch.key.clone()).or_default().push(Watcher { session, watch, changes });
        queue
    }

    pub(crate) fn end_session(&mut self, session: SessionId) {
        self.retain(|watcher| watcher.session != session && !watcher.changes.is_closed());
    }

    /// Dropping a watcher whose queue is full ends its stream, and the client watches again.
    pub(crate) fn announce(&mut self, key: &Key, change: &Change) {
        for start in std::iter::successors(Some(key.clone()), Key::parent) {
            if let Some(watchers) = self.by_key.get_mut(&start) {
                watchers.retain(|watcher| {
                    !watcher.watch.covers(key) || watcher.changes.try_send(change.clone()).is_ok()
                });
            }
        }
    }

    fn retain(&mut self, keep: impl Fn(&Watcher) -> bool) {
        self.by_key.retain(|_, watchers| {
            watchers.retain(&keep);
            !watchers.is_empty()
        });
        self.adds_until_cleanup = self.by_key.values().map(Vec::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use rollkeep_api::Scope;

    use super::*;

    #[test]
    fn dropped_watches_do_not_pile_up() {
        let mut watchers = Watchers::default();
        let mut add = |number| {
            let key = Key::parse(&format!("/{number}")).unwrap();
            watchers.add(SessionId::new(1), Watch::new(key, Scope::Key))
        };
        let _kept: Vec<_> = (0..10).map(&mut add).collect();
        (10..1000).for_each(|number| drop(add(number)));
        assert!((10..=21).contains(&watchers.by_key.len()), "{}", watchers.by_key.len());
    }
}
