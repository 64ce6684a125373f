//! A watch: ZooKeeper says which znodes changed, and they are read again.
//!
//! Before 3.9, a second kind of watch on a path replaces the first. So every watch here is
//! recursive, and none is set on the path of a ticket, which may get a one-shot watch.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use rollkeep_api::{Change, Changes, Key, Result, Scope, Watch};
use rollkeep_ensemble::{ChangeSender, PageSize};
use tokio::sync::Notify;
use zookeeper_client::{AddWatchMode, EventType, PersistentWatcher};

use crate::{
    connection::{Connection, MemberConnection},
    error,
    layout::{self, Node},
    listing::{PAGE_NODES, Walk},
};

/// How many keys may wait to be read again before the watch ends.
const BACKLOG: usize = 200_000;

pub(crate) async fn watch(connection: Arc<MemberConnection>, watch: Watch) -> Result<Changes> {
    let mut upwards = std::iter::successors(Some(watch.key.clone()), Key::parent);
    let path =
        upwards.find(|key| layout::ticket_kind(key.name()).is_none()).unwrap_or_else(Key::root);
    let added = connection.client.watch(path.as_str(), AddWatchMode::PersistentRecursive);
    let synced = connection.sync();
    let events = added.await.map_err(|cause| error::of_znode(cause, path.as_str()))?;
    synced.await?;
    Ok(connection.spawn_watch(|connection, sender| async move {
        let changed = ChangedKeys::default();
        let reader =
            Reader { connection: &connection, watch: &watch, sender, blank: HashSet::new() };
        tokio::select! {
            () = collect(events, &connection, &watch, &changed) => Ok(()),
            ended = reader.run(&changed) => ended,
        }
    }))
}

/// The keys that changed since they were last read.
#[derive(Default)]
struct ChangedKeys {
    keys: Mutex<BTreeSet<Key>>,
    added: Notify,
}

impl ChangedKeys {
    /// Takes up to `most` keys. It starts after `last` and wraps around, so that every key gets its
    /// turn.
    async fn take(&self, most: usize, last: &Key) -> Vec<Key> {
        while self.keys.lock().is_empty() {
            self.added.notified().await;
        }
        let mut keys = self.keys.lock();
        let later = keys.range::<Key, _>(last..).filter(|key| *key != last);
        let earlier = keys.range::<Key, _>(..=last);
        let taken: Vec<Key> = later.chain(earlier).take(most).cloned().collect();
        taken.iter().for_each(|key| drop(keys.take(key)));
        taken
    }
}

/// Reads without pause, since the driver's own queue has no bound. It ends with the connection.
async fn collect(
    mut events: PersistentWatcher,
    connection: &Connection,
    watch: &Watch,
    changed: &ChangedKeys,
) {
    while let Some(event) = connection.event(events.changed()).await {
        let mut keys = changed.keys.lock();
        if keys.len() >= BACKLOG {
            return;
        }
        match connection.layout.key(&event.path) {
            Some(key) if watch.covers(&key) => keys.insert(key),
            // A first child turns a blank znode into a directory.
            Some(key)
                if key.is_child_of(&watch.key) && event.event_type == EventType::NodeCreated =>
            {
                keys.insert(watch.key.clone())
            }
            _ => continue,
        };
        changed.added.notify_one();
    }
}

struct Reader<'a> {
    connection: &'a Connection,
    watch: &'a Watch,
    sender: ChangeSender,
    /// The entries that were sent, and that become directories if they get a child. Other programs
    /// create a parent first and its child after.
    blank: HashSet<Key>,
}

impl Reader<'_> {
    async fn run(mut self, changed: &ChangedKeys) -> Result<()> {
        self.snapshot().await?;
        self.sender.send([Change::Synced]).await;
        let (mut size, mut last) = (PageSize::up_to(PAGE_NODES), Key::root());
        loop {
            let keys = changed.take(size.get(), &last).await;
            let parents = keys.iter().filter_map(Key::parent).filter(|it| self.blank.contains(it));
            changed.keys.lock().extend(parents);
            let nodes = self.connection.nodes(&keys).await?;
            size.observe(keys.len(), nodes.iter().flatten().map(|node| node.data.len()).sum());
            let mut changes = Vec::new();
            for (key, node) in keys.into_iter().zip(nodes) {
                last.clone_from(&key);
                changes.push(self.put(&key, node.as_ref()).unwrap_or(Change::Delete(key)));
            }
            // Versions then rise through a batch, which keeps tickets and joins in their order.
            changes.sort_by_key(|change| match change {
                Change::Put(entry) => Some(entry.version),
                _ => None,
            });
            self.sender.send(changes).await;
        }
    }

    async fn snapshot(&mut self) -> Result<()> {
        let key = &self.watch.key;
        if self.watch.scope != Scope::Descendants && !key.is_root() {
            let node = self.connection.nodes([key]).await?.pop().flatten();
            let change = self.put(key, node.as_ref());
            self.sender.send(change).await;
        }
        if self.watch.scope != Scope::Key {
            let mut walk = Walk::below(key);
            while let Some(page) = walk.page(self.connection).await? {
                let puts = page.iter().filter_map(|(key, node)| self.put(key, Some(node)));
                let puts: Vec<Change> = puts.collect();
                self.sender.send(puts).await;
            }
        }
        Ok(())
    }

    /// The change that gives the key's entry, if it has one.
    fn put(&mut self, key: &Key, node: Option<&Node>) -> Option<Change> {
        self.blank.remove(key);
        let entry = node?.entry(key)?;
        if layout::is_blank(&node?.stat) {
            self.blank.insert(key.clone());
        }
        Some(Change::Put(entry))
    }
}
