//! Who is told of which change. It has no I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use crate::{
    tree::path,
    wire::{EventKind, WatchKind},
};

/// One of the gateway's connections. Watches belong to a connection and end with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConnectionId(pub(crate) u64);

/// All the watches of all connections.
#[derive(Debug, Default)]
pub(crate) struct Watches {
    /// One table for each [`WatchKind`].
    tables: [Table; 4],
}

/// The watches of one kind.
#[derive(Debug, Default)]
struct Table {
    by_path: HashMap<Arc<str>, BTreeSet<ConnectionId>>,
    by_connection: BTreeMap<ConnectionId, WatchedPaths>,
}

#[derive(Debug, Default)]
struct WatchedPaths {
    paths: HashSet<Arc<str>>,
    bytes: usize,
}

impl Watches {
    pub(crate) fn add(&mut self, connection: ConnectionId, path: &str, kind: WatchKind) {
        let table = &mut self.tables[kind as usize];
        let path = table.by_path.get_key_value(path).map_or_else(|| path.into(), |it| it.0.clone());
        if table.by_path.entry(path.clone()).or_default().insert(connection) {
            let watched = table.by_connection.entry(connection).or_default();
            watched.bytes += path.len();
            watched.paths.insert(path);
        }
    }

    /// Whether the connection watches the path. A `kind` of `None` means any kind.
    pub(crate) fn has(
        &self,
        connection: ConnectionId,
        path: &str,
        kind: Option<WatchKind>,
    ) -> bool {
        let has =
            |table: &Table| table.by_path.get(path).is_some_and(|it| it.contains(&connection));
        self.tables[indexes(kind)].iter().any(has)
    }

    /// Removes a watch, if there is one. A `kind` of `None` means every kind.
    pub(crate) fn remove(&mut self, connection: ConnectionId, path: &str, kind: Option<WatchKind>) {
        for table in &mut self.tables[indexes(kind)] {
            table.remove_by_path(connection, path);
            table.remove_by_connection(connection, path);
        }
    }

    pub(crate) fn remove_connection(&mut self, connection: ConnectionId) {
        for table in &mut self.tables {
            for path in table.by_connection.remove(&connection).unwrap_or_default().paths {
                table.remove_by_path(connection, &path);
            }
        }
    }

    /// Returns the connections that are to be told of an event, each once, and removes the watches
    /// that fire only once.
    pub(crate) fn trigger(&mut self, event: EventKind, path: &str) -> BTreeSet<ConnectionId> {
        let [data, children, persistent, recursive] = &mut self.tables;
        let mut told = persistent.by_path.get(path).cloned().unwrap_or_default();
        if matches!(event, EventKind::ChildrenChanged | EventKind::Deleted) {
            told.extend(children.take(path));
        }
        if event != EventKind::ChildrenChanged {
            told.extend(data.take(path));
            let up = path::and_ancestors(path);
            told.extend(up.filter_map(|path| recursive.by_path.get(path)).flatten());
        }
        told
    }

    /// How many watches a connection has, and the bytes of their paths.
    pub(crate) fn usage(&self, connection: ConnectionId) -> (usize, usize) {
        let watched = self.tables.iter().filter_map(|table| table.by_connection.get(&connection));
        watched.fold((0, 0), |(count, bytes), it| (count + it.paths.len(), bytes + it.bytes))
    }

    pub(crate) fn count(&self) -> usize {
        let watched = self.tables.iter().flat_map(|table| table.by_connection.values());
        watched.map(|it| it.paths.len()).sum()
    }
}

impl Table {
    /// Removes all the watches on a path.
    fn take(&mut self, path: &str) -> BTreeSet<ConnectionId> {
        let connections = self.by_path.remove(path).unwrap_or_default();
        connections.iter().for_each(|&connection| self.remove_by_connection(connection, path));
        connections
    }

    fn remove_by_path(&mut self, connection: ConnectionId, path: &str) {
        if let Some(connections) = self.by_path.get_mut(path) {
            connections.remove(&connection);
            if connections.is_empty() {
                self.by_path.remove(path);
            }
        }
    }

    fn remove_by_connection(&mut self, connection: ConnectionId, path: &str) {
        if let Some(watched) = self.by_connection.get_mut(&connection)
            && watched.paths.remove(path)
        {
            watched.bytes -= path.len();
        }
    }
}

fn indexes(kind: Option<WatchKind>) -> std::ops::RangeInclusive<usize> {
    kind.map_or(0..=WatchKind::Recursive as usize, |kind| kind as usize..=kind as usize)
}
