//! Answers the requests that add, find and remove watches.

use super::Service;
use crate::{
    watches::ConnectionId,
    wire::{ErrorCode, EventKind, Response, SetWatches, WatchKind, WatchRequest, Zxid},
};

/// The bytes of paths that a connection may use for each watch that it is allowed.
const BYTES_PER_WATCH: usize = 256;

impl Service {
    pub(super) fn answer_watch_request(
        &mut self,
        id: ConnectionId,
        request: WatchRequest,
    ) -> Result<Response, ErrorCode> {
        match request {
            WatchRequest::Add { path, kind } => {
                self.add_watch(id, &path, kind);
                return Ok(Response::WatchAdded);
            }
            WatchRequest::Check { path, kind } | WatchRequest::Remove { path, kind }
                if !self.watches.has(id, &path, kind) =>
            {
                return Err(ErrorCode::NoWatcher);
            }
            WatchRequest::Check { .. } => {}
            WatchRequest::Remove { path, kind } => self.watches.remove(id, &path, kind),
            WatchRequest::Set(watches) => self.set_watches(id, &watches),
        }
        Ok(Response::Done)
    }

    pub(super) fn add_watch(&mut self, id: ConnectionId, path: &str, kind: WatchKind) {
        self.watches.add(id, path, kind);
        let ((count, bytes), limit) = (self.watches.usage(id), self.config.max_watches);
        if count > limit || bytes > limit.saturating_mul(BYTES_PER_WATCH) {
            self.connections.abort_at_limit(id, "max-watches");
            self.watches.remove_connection(id);
        }
    }

    /// Sets a reconnected client's watches again. A one-time watch whose event the client has
    /// missed fires instead. As in ZooKeeper, nothing is replayed for persistent watches.
    fn set_watches(&mut self, id: ConnectionId, watches: &SetWatches) {
        for path in &watches.data {
            let missed = match self.tree.node(path) {
                None => Some(EventKind::Deleted),
                Some(node) => (node.mzxid > watches.seen).then_some(EventKind::DataChanged),
            };
            self.fire_or_watch(id, path, missed, WatchKind::Data);
        }
        for path in &watches.absent {
            let missed = self.tree.node(path).map(|_| EventKind::Created);
            self.fire_or_watch(id, path, missed, WatchKind::Data);
        }
        for path in &watches.children {
            let missed = match self.tree.node(path) {
                None => Some(EventKind::Deleted),
                Some(node) => (node.pzxid > watches.seen).then_some(EventKind::ChildrenChanged),
            };
            self.fire_or_watch(id, path, missed, WatchKind::Children);
        }
        watches.persistent.iter().for_each(|path| self.add_watch(id, path, WatchKind::Persistent));
        watches.recursive.iter().for_each(|path| self.add_watch(id, path, WatchKind::Recursive));
    }

    fn fire_or_watch(
        &mut self,
        id: ConnectionId,
        path: &str,
        missed: Option<EventKind>,
        kind: WatchKind,
    ) {
        let Some(event) = missed else { return self.add_watch(id, path, kind) };
        self.connections.send_event(id, self.tree.zxid(), Zxid::NONE, event, path);
    }
}
