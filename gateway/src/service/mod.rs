//! What the serving gateway does with each frame, as a state machine with no I/O. It joins the
//! tree, the watches and the connections.

mod authentication;
mod connections;
mod requests;
mod sessions;
#[cfg(test)]
mod tests;
mod watch_requests;

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::BytesMut;
use tokio::sync::Notify;

pub(crate) use self::connections::{Arrival, Flow, Traffic, count_exceeded_limit};
use self::{connections::Connections, sessions::SessionTimer};
use crate::{
    address_counts::AddressCounts,
    config::GatewayConfig,
    journal::{Buckets, EntryTimes, JournalEntry, TreeHolder},
    tree::{Change, Effects, NodeKey, Tree},
    watches::{ConnectionId, Watches},
    wire::{Permissions, ZkSessionId, Zxid},
};

#[derive(Debug)]
pub(crate) struct Service {
    config: Arc<GatewayConfig>,
    /// It has every write that has arrived, including those that the store has not committed.
    tree: Tree,
    buckets: Buckets,
    watches: Watches,
    connections: Connections,
    timers: HashMap<ZkSessionId, SessionTimer>,
    sessions_by_address: AddressCounts,
    /// In milliseconds since the Unix epoch.
    extra_time_ends: i64,
    /// The changes for the next journal entry.
    waiting: Vec<Change>,
    /// Notified when `waiting` gets its first change.
    has_changes: Arc<Notify>,
    /// The nodes that differ from the store, each with the transaction that last changed it.
    uncommitted: HashMap<NodeKey, Zxid>,
    next_connection: ConnectionId,
    is_stopping: bool,
}

/// The size of the service and its traffic.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Statistics {
    pub(crate) zxid: Zxid,
    pub(crate) nodes: usize,
    pub(crate) ephemerals: usize,
    pub(crate) bytes: usize,
    pub(crate) sessions: usize,
    pub(crate) connections: usize,
    pub(crate) watches: usize,
    pub(crate) unanswered: usize,
    pub(crate) traffic: Traffic,
}

impl Service {
    /// Serves a tree that was just loaded.
    pub(crate) fn new(config: Arc<GatewayConfig>, tree: Tree, buckets: Buckets) -> Self {
        Self {
            connections: Connections::new(config.clone(), tree.zxid()),
            config,
            tree,
            buckets,
            watches: Watches::default(),
            timers: HashMap::new(),
            sessions_by_address: AddressCounts::default(),
            extra_time_ends: 0,
            waiting: Vec::new(),
            has_changes: Arc::default(),
            uncommitted: HashMap::new(),
            next_connection: ConnectionId(0),
            is_stopping: false,
        }
    }

    /// Notified when there is something for [`Self::take_entry`].
    pub(crate) fn has_changes(&self) -> Arc<Notify> {
        self.has_changes.clone()
    }

    /// Takes all the changes that have not been given to the journal.
    pub(crate) fn take_entry(&mut self) -> JournalEntry {
        let changes = mem::take(&mut self.waiting);
        let times = EntryTimes { written: unix_millis(), extra_time_ends: self.extra_time_ends };
        JournalEntry { zxid: self.tree.zxid(), times, changes }
    }

    /// Records that the store has committed everything up to this zxid.
    pub(crate) fn commit(&mut self, zxid: Zxid) {
        self.uncommitted.retain(|_, changed| *changed > zxid);
        // `retain` visits the whole capacity, so one large transaction must not slow later ones.
        self.uncommitted.shrink_to(1024.max(2 * self.uncommitted.len()));
        self.connections.commit(zxid);
    }

    /// Appends the frames that may be sent to `output`, which holds what is still to be written.
    pub(crate) fn collect(&mut self, id: ConnectionId, output: &mut BytesMut) -> Flow {
        self.connections.collect(id, output)
    }

    /// Deletes the containers and TTL nodes that are due.
    pub(crate) fn sweep(&mut self) {
        let effects = self.tree.sweep(unix_millis());
        self.record(effects);
    }

    /// Ends every session, and raises the zxid above all that a restore can have undone.
    pub(crate) fn start_after_restore(&mut self) {
        // The clock is used so that a second restore of the same backup also raises it.
        let by_clock = Zxid(unix_millis().saturating_mul(1000));
        self.tree.raise_zxid(by_clock.max(Zxid(self.tree.zxid().0.saturating_add(1 << 32))));
        let sessions: Vec<_> = self.tree.sessions().keys().copied().collect();
        sessions.into_iter().for_each(|session| self.end_session(session));
    }

    /// Takes no further request, and closes each connection once it has its answers.
    pub(crate) fn stop(&mut self) {
        self.is_stopping = true;
        self.connections.finish_all();
    }

    pub(crate) fn statistics(&self) -> Statistics {
        Statistics {
            zxid: self.connections.committed(),
            nodes: self.tree.node_count(),
            ephemerals: self.tree.ephemeral_count(),
            bytes: self.tree.bytes(),
            sessions: self.timers.len(),
            connections: self.connections.len(),
            watches: self.watches.count(),
            unanswered: self.connections.unanswered(),
            traffic: self.connections.traffic,
        }
    }

    /// Queues the changes of the tree's last transaction for the journal, and its events for the
    /// connections that watch.
    fn record(&mut self, effects: Effects) {
        let zxid = self.tree.zxid();
        for key in effects.changes.iter().filter_map(Change::key) {
            self.buckets.mark_changed(key);
            self.uncommitted.insert(key.clone(), zxid);
        }
        if self.waiting.is_empty() && !effects.changes.is_empty() {
            self.has_changes.notify_one();
        }
        self.waiting.extend(effects.changes);
        for event in effects.events {
            for id in self.watches.trigger(event.kind, &event.path) {
                let watcher = self.connections.get(id).map(|connection| &connection.identities);
                if watcher.is_some_and(|watcher| event.acl.allows(watcher, Permissions::READ)) {
                    self.connections.send_event(id, zxid, zxid, event.kind, &event.path);
                }
            }
        }
    }
}

impl TreeHolder for Service {
    fn tree_and_buckets(&mut self) -> (&Tree, &mut Buckets) {
        (&self.tree, &mut self.buckets)
    }
}

fn unix_millis() -> i64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO);
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}
