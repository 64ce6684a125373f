//! A watch: a snapshot at one revision, then etcd's events after it.
//!
//! The stream is opened first, at the present, and never resumed from an old revision. So neither
//! a compaction nor a restore can hide an event from it.

use std::sync::Arc;

use etcd_client::{Event, EventType, GetOptions, WatchOptions, WatchStream};
use rollkeep_api::{Change, Changes, Error, ErrorKind, Result, Scope, Watch};
use rollkeep_ensemble::ChangeSender;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use crate::{
    connection::{Connection, MemberConnection, REPLY_BYTES},
    error,
    layout::Layout,
    listing::Walk,
};

/// How far the reader may fall behind before the watch ends.
const BACKLOG_BYTES: usize = 32 << 20;
/// The assumed size of a change, without its key and value.
const CHANGE_BYTES: usize = 128;

/// A change, its revision, and the permit for its size in the backlog.
type Queued<'a> = (Change, i64, SemaphorePermit<'a>);

pub(crate) async fn watch(connection: Arc<MemberConnection>, mut watch: Watch) -> Result<Changes> {
    if watch.scope == Scope::Tree && !connection.layout.is_inside(&watch.key) {
        watch.scope = Scope::Descendants;
    }
    let events = connection.read(open(&connection, &watch)).await?;
    Ok(connection.spawn_watch(|connection, sender| async move {
        let backlog = Semaphore::new(BACKLOG_BYTES);
        let (queue, queued) = mpsc::channel(BACKLOG_BYTES / CHANGE_BYTES);
        tokio::select! {
            ended = collect(events, &connection.layout, &watch, &backlog, queue) => ended,
            ended = deliver(&connection, &watch, queued, &sender) => ended,
        }
    }))
}

async fn open(connection: &Connection, watch: &Watch) -> Result<WatchStream> {
    let (layout, key) = (&connection.layout, &watch.key);
    let subtree = WatchOptions::new().with_range(layout.past_descendants(key));
    let (start, options) = match watch.scope {
        Scope::Key => (layout.stored(key), WatchOptions::new()),
        Scope::Descendants => (layout.prefix(key), subtree),
        Scope::Tree => (layout.stored(key), subtree),
    };
    let options = options.with_fragment();
    let attempt = || async {
        let mut client = connection.client.watch_client().max_decoding_message_size(REPLY_BYTES);
        let mut events = client.watch(start.clone(), Some(options.clone())).await?;
        Ok(match events.message().await? {
            Some(reply) if reply.canceled() => Err(reply.cancel_reason().to_owned()),
            _ => Ok(events),
        })
    };
    let logins = connection.logins();
    let mut opened = connection.call(attempt).await?.map_err(error::of_read)?;
    // A watch with an expired token is refused as if the user had no rights.
    if opened.is_err() {
        connection.log_in(logins).await?;
        opened = connection.call(attempt).await?.map_err(error::of_read)?;
    }
    opened.map_err(|why| Error::new(ErrorKind::Denied, "etcd refused the watch").with_source(why))
}

/// Reads without pause, since an unread stream would use up the whole connection's window.
async fn collect<'a>(
    mut events: WatchStream,
    layout: &Layout,
    watch: &Watch,
    backlog: &'a Semaphore,
    queue: mpsc::Sender<Queued<'a>>,
) -> Result<()> {
    while let Some(reply) = events.message().await.map_err(error::of_read)? {
        if reply.canceled() {
            break;
        }
        for event in reply.events() {
            let Some((change, revision, bytes)) = change(layout, watch, event) else { continue };
            let Ok(room) = backlog.try_acquire_many(bytes as u32) else { return Ok(()) };
            // The backlog fills before the queue can.
            let _ = queue.send((change, revision, room)).await;
        }
    }
    Ok(())
}

fn change(layout: &Layout, watch: &Watch, event: &Event) -> Option<(Change, i64, usize)> {
    let pair = event.kv()?;
    let entry = layout.entry(pair).filter(|entry| watch.covers(&entry.key))?;
    let change = match event.event_type() {
        EventType::Put => Change::Put(entry),
        EventType::Delete => Change::Delete(entry.key),
    };
    Some((change, pair.mod_revision(), CHANGE_BYTES + pair.key().len() + pair.value().len()))
}

async fn deliver(
    connection: &Connection,
    watch: &Watch,
    mut queued: mpsc::Receiver<Queued<'_>>,
    sender: &ChangeSender,
) -> Result<()> {
    let snapshot = snapshot(connection, watch, sender).await?;
    sender.send([Change::Synced]).await;
    while let Some((change, revision, _room)) = queued.recv().await {
        if revision > snapshot {
            sender.send([change]).await;
        }
    }
    Ok(())
}

/// Sends the present entries, and gives their revision.
async fn snapshot(connection: &Connection, watch: &Watch, sender: &ChangeSender) -> Result<i64> {
    let layout = &connection.layout;
    let revision = if watch.scope == Scope::Descendants {
        connection.probe().await?
    } else {
        let reply = connection.range(&layout.stored(&watch.key), &GetOptions::new()).await?;
        let reply = reply.map_err(error::of_read)?;
        sender.send(reply.kvs().first().and_then(|pair| layout.entry(pair)).map(Change::Put)).await;
        reply.header().map_or(0, |header| header.revision())
    };
    if watch.scope != Scope::Key {
        let mut walk = Walk::new(layout, &watch.key).at(revision);
        while let Some(page) = walk.page(connection).await? {
            sender.send(page.into_iter().map(Change::Put)).await;
        }
    }
    Ok(revision)
}
