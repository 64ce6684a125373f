//! A watch from an old revision that tells when it has delivered the past.
//!
//! etcd sends nothing if no key in the range has changed, so silence proves nothing. The two ways to
//! find the end are both used, one after the other, because each works on only some releases.
//!
//! 1. Markers. Ten times a second, etcd serves the watches that are behind, in one pass. A marker is a
//!    watch from a negative revision, which that pass rejects as compacted. The first marker's
//!    rejection shows that a pass has begun. The second's comes from a later pass, and so after the
//!    events of the first. The newest releases reject a marker at once, which proves nothing.
//! 2. A progress request. From 3.4.25 and 3.5.8, etcd answers it only when the stream's watches have
//!    caught up. Earlier releases answer at once, which proves nothing.

use std::time::Duration;

use etcd_client::{WatchOptions, WatchResponse, WatchStream};
use rollkeep_api::{Error, ErrorKind, Result, Watch};
use tokio::time::timeout;

use crate::{connection::MemberConnection, error, watch, watch_stream::FIRST_ID};

const FIRST_MARKER: i64 = FIRST_ID + 1;
const SECOND_MARKER: i64 = FIRST_ID + 2;
/// It is before -1, which is the compacted revision of a store that was never compacted.
const MARKER_REVISION: i64 = -2;
/// etcd may drop a progress request that it cannot answer yet.
const REPEAT_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct CatchUp {
    stream: WatchStream,
    marker_key: Vec<u8>,
    awaited: Awaited,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    /// The rejection of the marker with this id.
    Marker(i64),
    Progress,
}

pub(super) enum Reply {
    Events(WatchResponse),
    /// The watch has ended, because etcd has discarded what came before this revision.
    Compacted(i64),
    /// etcd has sent its first batch of events, or has none to send.
    CaughtUp,
}

impl CatchUp {
    pub async fn start(connection: &MemberConnection, watch: &Watch, start: i64) -> Result<Self> {
        let (key, options) = watch::range(&connection.layout, watch);
        let (stream, id) =
            watch::open_stream(connection, key, options.with_start_revision(start)).await?;
        // Only a proxy chooses other ids. It answers no progress request, and some crash on one.
        if id != FIRST_ID {
            let message = "past changes cannot be read through etcd's gRPC proxy";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (marker_key, awaited) = (connection.layout.probe(), Awaited::Marker(FIRST_MARKER));
        let mut catch_up = Self { stream, marker_key, awaited };
        catch_up.ask().await?;
        Ok(catch_up)
    }

    pub async fn next(&mut self) -> Result<Reply> {
        loop {
            let reply = self.receive().await?;
            if reply.watch_id() == FIRST_ID && reply.compact_revision() > 0 {
                return Ok(Reply::Compacted(reply.compact_revision()));
            }
            if !reply.events().is_empty() {
                return Ok(Reply::Events(reply));
            }
            match self.awaited {
                Awaited::Marker(id) if rejects_marker(&reply) => self.pass_marker(id).await?,
                _ if reply.canceled() && (reply.created() || reply.watch_id() == FIRST_ID) => {
                    let error = Error::new(ErrorKind::Unavailable, "etcd cancelled the watch");
                    return Err(error.with_source(reply.cancel_reason().to_owned()));
                }
                Awaited::Progress if !reply.canceled() && !reply.created() => {
                    return Ok(Reply::CaughtUp);
                }
                _ => {}
            }
        }
    }

    async fn pass_marker(&mut self, id: i64) -> Result<()> {
        // Until it is cancelled, etcd counts the marker as a watch that has not caught up.
        self.stream.cancel(id).await.map_err(error::of_read)?;
        self.awaited =
            if id == FIRST_MARKER { Awaited::Marker(SECOND_MARKER) } else { Awaited::Progress };
        self.ask().await
    }

    /// Sends the request whose answer is awaited.
    async fn ask(&mut self) -> Result<()> {
        let sent = match self.awaited {
            Awaited::Marker(id) => {
                let options =
                    WatchOptions::new().with_watch_id(id).with_start_revision(MARKER_REVISION);
                self.stream.watch(self.marker_key.clone(), Some(options)).await
            }
            Awaited::Progress => self.stream.request_progress().await,
        };
        sent.map_err(error::of_read)
    }

    async fn receive(&mut self) -> Result<WatchResponse> {
        loop {
            match timeout(REPEAT_INTERVAL, self.stream.message()).await {
                Ok(reply) => {
                    let closed = || Error::new(ErrorKind::Unavailable, "etcd closed the stream");
                    return reply.map_err(error::of_read)?.ok_or_else(closed);
                }
                Err(_) if self.awaited == Awaited::Progress => self.ask().await?,
                Err(_) => {}
            }
        }
    }
}

fn rejects_marker(reply: &WatchResponse) -> bool {
    reply.compact_revision() != 0 || reply.cancel_reason().contains("compacted")
}
