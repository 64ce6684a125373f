//! A watch: a snapshot at one revision, then etcd's events after it.
//!
//! The watch is created first, at the present, and never resumed from an old revision. So neither
//! a compaction nor a restore can hide an event from it.

use std::sync::Arc;

use etcd_client::{Event, EventType, GetOptions, WatchOptions};
use rollkeep_api::{Change, Changes, Error, ErrorKind, Result, Scope, Watch};
use rollkeep_ensemble::ChangeSender;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{
    connection::{MemberConnection, REPLY_BYTES},
    error,
    layout::Layout,
    listing::Walk,
    watch_stream::{FIRST_ID, Sink, StreamWatch, WatchStream},
};

/// How far the reader may fall behind before the watch ends.
const BACKLOG_BYTES: usize = 32 << 20;
/// The assumed size of a change, without its key and value.
const CHANGE_BYTES: usize = 128;

/// A change, its revision, and the permit for its size in the backlog.
type Queued = (Change, i64, OwnedSemaphorePermit);

pub(crate) async fn watch(connection: Arc<MemberConnection>, watch: Watch) -> Result<Changes> {
    let watch = within_namespace(&connection.layout, watch);
    let (on_stream, queued) = connection.read(open(&connection, &watch)).await?;
    Ok(connection.spawn_watch(|connection, sender| async move {
        tokio::select! {
            biased;
            ended = on_stream.ended() => ended,
            ended = deliver(&connection, &watch, queued, &sender) => ended,
        }
    }))
}

/// Leaves out the namespace's own key, which the user may have no right to read.
pub(crate) fn within_namespace(layout: &Layout, mut watch: Watch) -> Watch {
    if watch.scope == Scope::Tree && !layout.is_inside(&watch.key) {
        watch.scope = Scope::Descendants;
    }
    watch
}

/// The first stored key of a watch, and its options. A tree's range also has keys that the watch does
/// not cover, such as `/a-b` for `/a`.
pub(crate) fn range(layout: &Layout, watch: &Watch) -> (Vec<u8>, WatchOptions) {
    let (key, options) = (&watch.key, WatchOptions::new().with_fragment());
    match watch.scope {
        Scope::Key => (layout.stored(key), options),
        Scope::Descendants => {
            (layout.prefix(key), options.with_range(layout.past_descendants(key)))
        }
        Scope::Tree => (layout.stored(key), options.with_range(layout.past_descendants(key))),
    }
}

/// Adds the watch to the connection's stream, or opens a stream for it.
async fn open(
    connection: &MemberConnection,
    watch: &Watch,
) -> Result<(StreamWatch, mpsc::Receiver<Queued>)> {
    let layout = &connection.layout;
    let (start, options) = range(layout, watch);
    loop {
        let (sink, queued) = backlog(layout.clone(), watch.clone());
        let mut newest = connection.watch_stream.lock().await;
        let Some(stream) = newest.clone().filter(|stream| stream.takes_watches()) else {
            // Boxed, so that the many watches that join a stream need no room for it.
            let (stream, id) = Box::pin(open_stream(connection, start, options)).await?;
            let broken = connection.broken().clone().cancelled_owned();
            let (stream, on_stream) = WatchStream::start(stream, id, sink, broken);
            *newest = Some(stream);
            return Ok((on_stream, queued));
        };
        drop(newest);
        if let Some(on_stream) = stream.add(start.clone(), options.clone(), sink).await {
            return Ok((on_stream, queued));
        }
    }
}

/// Opens a stream with its first watch, and returns that watch's id.
pub(crate) async fn open_stream(
    connection: &MemberConnection,
    start: Vec<u8>,
    options: WatchOptions,
) -> Result<(etcd_client::WatchStream, i64)> {
    let options = options.with_watch_id(FIRST_ID);
    let attempt = || async {
        let mut client = connection.client.watch_client().max_decoding_message_size(REPLY_BYTES);
        let mut stream = client.watch(start.clone(), Some(options.clone())).await?;
        Ok((stream.message().await?, stream))
    };
    let logins = connection.logins();
    let mut opened = connection.call(attempt).await?.map_err(error::of_read)?;
    // A watch with an expired token is refused as if the user had no rights.
    if opened.0.as_ref().is_some_and(|reply| reply.canceled()) {
        connection.log_in(logins).await?;
        opened = connection.call(attempt).await?.map_err(error::of_read)?;
    }
    match opened {
        (Some(reply), _) if reply.canceled() => {
            let why = reply.cancel_reason().to_owned();
            Err(Error::new(ErrorKind::Denied, "etcd refused the watch").with_source(why))
        }
        (Some(reply), stream) => Ok((stream, reply.watch_id())),
        (None, _) => Err(Error::new(ErrorKind::Unavailable, "etcd closed the stream of watches")),
    }
}

/// A queue of one watch's changes, and the sink that fills it. The watch ends when it is full.
fn backlog(layout: Layout, watch: Watch) -> (Sink, mpsc::Receiver<Queued>) {
    let room = Arc::new(Semaphore::new(BACKLOG_BYTES));
    let (queue, queued) = mpsc::channel(BACKLOG_BYTES / CHANGE_BYTES);
    let sink: Sink = Box::new(move |reply| {
        let mut changes = reply.events().iter().filter_map(|event| change(&layout, &watch, event));
        changes.all(|(change, revision, bytes)| {
            let permit = room.clone().try_acquire_many_owned(bytes as u32);
            permit.is_ok_and(|permit| queue.try_send((change, revision, permit)).is_ok())
        })
    });
    (sink, queued)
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
    connection: &MemberConnection,
    watch: &Watch,
    mut queued: mpsc::Receiver<Queued>,
    sender: &ChangeSender,
) -> Result<()> {
    // Boxed, so that a watch does not keep the room for these requests.
    let snapshot = Box::pin(snapshot(connection, watch, sender)).await?;
    sender.send([Change::Synced]).await;
    while let Some((change, revision, _room)) = queued.recv().await {
        if revision > snapshot {
            sender.send([change]).await;
        }
    }
    Ok(())
}

/// Sends the present entries, and gives their revision.
async fn snapshot(
    connection: &MemberConnection,
    watch: &Watch,
    sender: &ChangeSender,
) -> Result<i64> {
    let layout = &connection.layout;
    let revision = if watch.scope == Scope::Descendants {
        in_window(connection, connection.probe()).await?
    } else {
        let (key, options) = (layout.stored(&watch.key), GetOptions::new());
        let reply = in_window(connection, connection.range(&key, &options)).await?;
        let reply = reply.map_err(error::of_read)?;
        sender.send(reply.kvs().first().and_then(|pair| layout.entry(pair)).map(Change::Put)).await;
        reply.header().map_or(0, |header| header.revision())
    };
    if watch.scope != Scope::Key {
        let mut walk = Walk::new(layout, &watch.key).at(revision);
        while let Some(page) = in_window(connection, walk.page(connection)).await? {
            sender.send(page.into_iter().map(Change::Put)).await;
        }
    }
    Ok(revision)
}

/// Limits the reads in flight, since after a reconnection all watches read at once.
async fn in_window<T>(
    connection: &MemberConnection,
    read: impl Future<Output = Result<T>>,
) -> Result<T> {
    let _room = connection.admit(None).await?;
    read.await
}
