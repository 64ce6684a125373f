use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::{Mutex, MutexGuard};
use rollkeep_api::{Change, Commit, Entry, Key, Outcome, Scope, SessionId, Version, Watch, Write};
use tokio::{sync::mpsc, time::Instant};

use crate::watchers::Watchers;

/// The content that the clients of one name share.
#[derive(Default)]
pub(crate) struct Store(Mutex<State>);

impl Store {
    /// A number that no other call in this process returns.
    pub(crate) fn unique_number() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// The state as of now, so without the sessions that are overdue.
    pub(crate) fn now(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        let now = Instant::now();
        while let Some((&id, _)) = state.deadlines.iter().find(|(_, deadline)| **deadline <= now) {
            state.end_session(id);
        }
        state
    }
}

#[derive(Default)]
pub(crate) struct State {
    /// When each live session expires.
    pub(crate) deadlines: HashMap<SessionId, Instant>,
    entries: BTreeMap<Key, Entry>,
    revision: u64,
    watchers: Watchers,
}

impl State {
    pub(crate) fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// The descendants of `under` in key order, starting past `after`.
    pub(crate) fn below<'a>(
        &'a self,
        under: &'a Key,
        after: Option<&Key>,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let start = after.map_or_else(|| under.prefix(), Key::to_string);
        let range = self.entries.range::<str, _>((Bound::Excluded(&*start), Bound::Unbounded));
        range.map(|(_, entry)| entry).take_while(|entry| entry.key.is_below(under))
    }

    pub(crate) fn commit(&mut self, session: SessionId, commit: Commit) -> Outcome {
        let has_descendants = |key: &Key| self.below(key, None).next().is_some();
        if let Some(refusal) = commit.refusal(session, |key| self.get(key), has_descendants) {
            return refusal;
        }
        self.revision += 1;
        for write in commit.writes {
            match write {
                Write::Put(key, value) => self.put(key, value, None),
                Write::PutEphemeral(key, value) => self.put(key, value, Some(session)),
                Write::Delete(key) => self.delete(&key),
            }
        }
        Outcome::Committed(Version::new(self.revision))
    }

    /// The present entries of a watch, and a queue of the changes after them.
    pub(crate) fn watch(
        &mut self,
        session: SessionId,
        watch: Watch,
    ) -> (Vec<Entry>, mpsc::Receiver<Change>) {
        let mut snapshot = Vec::new();
        if watch.scope != Scope::Descendants {
            snapshot.extend(self.get(&watch.key).cloned());
        }
        if watch.scope != Scope::Key {
            snapshot.extend(self.below(&watch.key, None).cloned());
        }
        (snapshot, self.watchers.add(session, watch))
    }

    pub(crate) fn end_session(&mut self, session: SessionId) {
        self.deadlines.remove(&session);
        self.watchers.end_session(session);
        let owned = self.entries.values().filter(|entry| entry.owner == Some(session));
        for key in owned.map(|entry| entry.key.clone()).collect::<Vec<_>>() {
            self.delete(&key);
        }
    }

    fn put(&mut self, key: Key, value: rollkeep_api::Bytes, new_owner: Option<SessionId>) {
        let version = Version::new(self.revision);
        let old = self.get(&key);
        let entry = Entry::new(key.clone(), value, version)
            .with_created(old.map_or(version, |old| old.created))
            .with_owner(new_owner.or(old.and_then(|old| old.owner)));
        self.watchers.announce(&key, &Change::Put(entry.clone()));
        self.entries.insert(key, entry);
    }

    fn delete(&mut self, key: &Key) {
        if self.entries.remove(key).is_some() {
            self.watchers.announce(key, &Change::Delete(key.clone()));
        }
    }
}
