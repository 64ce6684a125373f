//! The watches of one session, and the delivery of a page of the log to them.
//!
//! The work for one event does not grow with the number of watches. Those that are up to date share
//! one cursor, and an event finds its watches by their keys.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rollkeep_api::{Change, Error, Key, Result, Scope, Watch};
use tokio::sync::mpsc;

use crate::{
    changes::{
        coverage::Coverage,
        log::{self, Cursor, Page},
        queue_progress::{Place, QueueProgress},
    },
    context::signals::WakeUp,
};

/// A filter with more terms costs more to plan than it saves.
const MOST_FILTER_TERMS: usize = 256;
/// Each key that is announced takes a place in the server's table of locks.
pub(crate) const MOST_ANNOUNCED_KEYS: usize = 16;

/// A watch that has its snapshot, and wants the log from `cursor` on.
pub(crate) struct NewWatcher {
    pub id: u64,
    pub watch: Watch,
    pub cursor: Cursor,
    pub queue: mpsc::Sender<Result<Vec<Change>>>,
}

struct Watcher {
    watch: Watch,
    queue: mpsc::Sender<Result<Vec<Change>>>,
    is_synced: bool,
    /// For an urgent watch, the directory of its queue and its place there.
    waits: Option<(Key, Place)>,
}

pub(crate) struct Watchers<'a> {
    wake_up: &'a WakeUp,
    all: HashMap<u64, Watcher>,
    by_key: HashMap<Key, BTreeSet<u64>>,
    /// The cursor of every watcher that is not in `behind`. All of those have room in their queues.
    cursor: Option<Cursor>,
    /// The cursors of the watchers that are new, or whose queue was full.
    behind: BTreeMap<u64, Cursor>,
    /// The queues in which urgent watches wait, by their directories.
    pub queues: HashMap<Key, QueueProgress>,
    /// The keys that must be read from the log.
    pub filter: Coverage,
    /// The keys of the watches that are not urgent, as directories.
    pub subscribed: Coverage,
    /// How many watchers were removed that `filter` and `subscribed` still cover.
    removed: usize,
}

/// The watchers that one read of the log is for.
pub(crate) struct Readers {
    pub cursors: Vec<Cursor>,
    behind: Vec<u64>,
}

/// What other sessions had changed for the watchers that were up to date.
#[derive(Default)]
pub(crate) struct Delivered {
    pub has_changes: bool,
    /// The ids of the commits that concerned a watch that is not urgent.
    pub commits: BTreeSet<i64>,
}

impl<'a> Watchers<'a> {
    pub fn new(wake_up: &'a WakeUp) -> Self {
        Self {
            wake_up,
            all: HashMap::new(),
            by_key: HashMap::new(),
            cursor: None,
            behind: BTreeMap::new(),
            queues: HashMap::new(),
            filter: Coverage::new(MOST_FILTER_TERMS),
            subscribed: Coverage::new(MOST_ANNOUNCED_KEYS),
            removed: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn add(&mut self, NewWatcher { id, watch, cursor, queue }: NewWatcher) {
        if queue.is_closed() {
            return;
        }
        let waits = watch.urgent.then(|| {
            let parent = watch.key.parent().filter(|_| watch.scope == Scope::Key);
            let directory = parent.unwrap_or_else(|| watch.key.clone());
            let progress = self.queues.entry(directory.clone());
            let progress = progress.or_insert_with(|| QueueProgress::new(cursor.position));
            (directory, progress.add(id, watch.tickets_ahead))
        });
        let watcher = Watcher { watch, queue, is_synced: false, waits };
        watcher.add_to(&mut self.filter, &mut self.subscribed);
        self.wake_up.start_watching(&watcher.watch.key);
        self.by_key.entry(watcher.watch.key.clone()).or_default().insert(id);
        self.behind.insert(id, cursor);
        self.all.insert(id, watcher);
    }

    pub fn remove(&mut self, id: u64) {
        let Some(Watcher { watch, waits, .. }) = self.all.remove(&id) else { return };
        self.behind.remove(&id);
        self.wake_up.stop_watching(&watch.key);
        if self.by_key.get_mut(&watch.key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_key.remove(&watch.key);
        }
        if let Some((directory, place)) = waits
            && self.queues.get_mut(&directory).is_some_and(|queue| queue.remove(place))
        {
            self.queues.remove(&directory);
        }
        // Building these again takes a step for each watcher, so it waits for as many removals.
        self.removed += 1;
        if 8 * self.removed >= self.all.len() {
            self.filter.clear();
            self.subscribed.clear();
            self.all.values().for_each(|it| it.add_to(&mut self.filter, &mut self.subscribed));
            self.removed = 0;
        }
    }

    pub fn end_all(&mut self, error: &Error) {
        self.end(self.all.keys().copied().collect(), error);
    }

    /// The watchers whose queue has room.
    pub fn readers(&self) -> Readers {
        let has_room = |id: &u64| self.all[id].queue.capacity() > 0;
        let behind: Vec<u64> = self.behind.keys().copied().filter(has_room).collect();
        let cursors = behind.iter().map(|id| self.behind[id]).chain(self.shared_cursor());
        Readers { cursors: cursors.collect(), behind }
    }

    /// The directories whose deletes must be read too, because they show how a queue moves.
    pub fn queues_to_measure(&self) -> impl Iterator<Item = &Key> {
        let waiting = self.queues.iter().filter(|(_, queue)| queue.tickets_ahead() > 0);
        waiting.map(|(directory, _)| directory).take(MOST_FILTER_TERMS)
    }

    /// Gives each reader its changes in the page.
    pub fn deliver(&mut self, readers: &Readers, page: &Page) -> Delivered {
        let logged: HashMap<i64, Cursor> =
            page.events.iter().map(|event| (event.cursor.position, event.cursor)).collect();
        let page_end = page.end.or(page.events.last().map(|event| event.cursor));
        let is_past_page = |cursor: Cursor| {
            page.end.is_none() && page_end.is_some_and(|end| cursor.position > end.position)
        };
        let is_lost =
            |cursor: Cursor| !is_past_page(cursor) && logged.get(&cursor.position) != Some(&cursor);
        let mut lost: Vec<u64> =
            readers.behind.iter().copied().filter(|id| is_lost(self.behind[id])).collect();
        if self.shared_cursor().is_some_and(is_lost) {
            lost.extend(self.all.keys().filter(|id| !self.behind.contains_key(id)));
        }
        self.end(lost, &log::gap());
        let Some(page_end) = page_end else { return Delivered::default() };

        let (mut changes_for, delivered) = self.changes_by_watcher(readers, page);
        if !self.shared_cursor().is_some_and(is_past_page) {
            self.cursor = Some(page_end);
        }
        for &id in &readers.behind {
            let (Some(watcher), Some(cursor)) = (self.all.get_mut(&id), self.behind.get_mut(&id))
            else {
                continue;
            };
            if !is_past_page(*cursor) {
                *cursor = page_end;
            }
            if page.end.is_some() {
                self.behind.remove(&id);
                if !std::mem::replace(&mut watcher.is_synced, true) {
                    changes_for.entry(id).or_default().push(Change::Synced);
                }
            }
        }
        for (id, changes) in changes_for {
            let queue = &self.all[&id].queue;
            // It had room before the read, and only the reader sends.
            let _ = queue.try_send(Ok(changes));
            if queue.capacity() == 0 {
                self.behind.insert(id, page_end);
            }
        }
        delivered
    }

    /// The changes in a page that each reader has not yet received.
    fn changes_by_watcher(
        &mut self,
        readers: &Readers,
        page: &Page,
    ) -> (HashMap<u64, Vec<Change>>, Delivered) {
        let mut changes_for: HashMap<u64, Vec<Change>> = HashMap::new();
        let mut delivered = Delivered::default();
        for event in &page.events {
            let (change, key) = match &event.change {
                Some(change @ Change::Put(entry)) => (change, &entry.key),
                Some(change @ Change::Delete(key)) => (change, key),
                _ => continue,
            };
            if let (Change::Delete(_), Some(directory)) = (change, key.parent())
                && let Some(queue) = self.queues.get_mut(&directory)
            {
                queue.note_departure(event.cursor.position);
            }
            let starts = std::iter::successors(Some(key.clone()), Key::parent);
            for id in starts.filter_map(|start| self.by_key.get(&start)).flatten() {
                let own_cursor = self.behind.get(id).copied();
                let is_reader = own_cursor.is_none() || readers.behind.binary_search(id).is_ok();
                let cursor = own_cursor.or(self.cursor);
                let is_new = cursor.is_some_and(|it| event.cursor.position > it.position);
                let watch = &self.all[id].watch;
                if is_reader && is_new && watch.covers(key) {
                    changes_for.entry(*id).or_default().push(change.clone());
                    if !event.is_own && own_cursor.is_none() {
                        delivered.has_changes = true;
                        delivered.commits.extend((!watch.urgent).then_some(event.cursor.commit_id));
                    }
                }
            }
        }
        (changes_for, delivered)
    }

    /// `None` if no watcher is up to date.
    fn shared_cursor(&self) -> Option<Cursor> {
        self.cursor.filter(|_| self.all.len() > self.behind.len())
    }

    fn end(&mut self, ids: Vec<u64>, error: &Error) {
        for id in ids {
            let _ = self.all[&id].queue.try_send(Err(error.clone()));
            self.remove(id);
        }
    }
}

impl Readers {
    /// Whether a read would only confirm what they know, if the log ends at `end`.
    pub fn are_at(&self, end: Cursor) -> bool {
        self.are_up_to_date() && self.cursors == [end]
    }

    pub fn are_up_to_date(&self) -> bool {
        self.behind.is_empty()
    }
}

impl Watcher {
    fn add_to(&self, filter: &mut Coverage, subscribed: &mut Coverage) {
        filter.add(&self.watch.key, self.watch.scope);
        if self.waits.is_none() {
            subscribed.add(&self.watch.key, Scope::Descendants);
        }
    }
}
