//! Reads and watches a lock's tickets with few requests, since their number sets the speed of a
//! hand-off.
//!
//! Nothing here needs a `sync`. The session has already seen the ticket that it names, and never
//! reads a state older than one that it has seen.

use std::sync::Arc;

use futures::{StreamExt, stream};
use rollkeep_api::{Change, Changes, Entry, Key, Result};
use zookeeper_client::EventType;

use crate::{
    connection::{Connection, MemberConnection},
    error::{self, DriverError},
    layout::{self, Node},
};

/// Lists a lock's children by name. Returns `last` if it still exists, and the keys of the other
/// tickets that may be ahead of it.
pub(crate) async fn list_names(
    connection: &Connection,
    lock: &Key,
    last: &Entry,
) -> Result<(Option<Entry>, Vec<Key>)> {
    let names = match connection.client.list_children(lock.as_str()).await {
        Err(DriverError::NoNode) => Vec::new(),
        names => names.map_err(|cause| error::of_znode(cause, lock.as_str()))?,
    };
    let last_number = layout::sequence_number(last.key.name());
    let is_behind = |name: &str| {
        layout::sequence_number(name).zip(last_number).is_some_and(|(other, last)| other > last)
    };
    let (own, others): (Vec<_>, Vec<_>) = names.iter().partition(|name| *name == last.key.name());
    let prefix = lock.prefix();
    let ahead = others
        .into_iter()
        .filter(|name| !is_behind(name) && layout::ticket_kind(name).is_some())
        .filter_map(|name| connection.layout.key(&format!("{prefix}{name}")));
    Ok((own.first().map(|_| last.clone()), ahead.collect()))
}

/// Reads a ticket and sets a one-shot watch in one request. The stream ends with the first event.
pub(crate) async fn watch(connection: Arc<MemberConnection>, ticket: Key) -> Result<Changes> {
    let (data, stat, watcher) = match connection.client.get_and_watch_data(ticket.as_str()).await {
        Err(DriverError::NoNode) => return Ok(stream::iter([Ok(Change::Synced)]).boxed()),
        read => read.map_err(|cause| error::of_znode(cause, ticket.as_str()))?,
    };
    let entry = Node { data: data.into(), stat }.entry(&ticket);
    Ok(connection.spawn_watch(|connection, sender| async move {
        sender.send(entry.map(Change::Put).into_iter().chain([Change::Synced])).await;
        let event = connection.event(watcher.changed()).await;
        if event.is_some_and(|event| event.event_type == EventType::NodeDeleted) {
            sender.send([Change::Delete(ticket)]).await;
        }
        Ok(())
    }))
}
