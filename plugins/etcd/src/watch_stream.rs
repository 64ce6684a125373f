//! The gRPC stream that a connection's watches share.
//!
//! etcd judges each new watch by the token that the stream was opened with. So once a stream has
//! refused a watch, it only serves the watches that it has, and later ones get a new stream.

use std::{collections::HashMap, sync::Arc};

use etcd_client::{WatchOptions, WatchRequestSender, WatchResponse, WatchResponseStream};
use futures::{TryFutureExt, future::try_join};
use parking_lot::Mutex;
use rollkeep_api::{Error, ErrorKind, Result};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::error;

/// The id of a stream's first watch. It is not 0, because some releases stop sending the events of
/// watch 0 when they refuse another watch.
pub(crate) const FIRST_ID: i64 = 1;
/// How many new watches may wait to be sent.
const QUEUED_CREATES: usize = 64;

/// Takes the replies for one watch. It must not wait, since an unread stream would hold up every
/// watch and use up the connection's window. It returns false to end its watch.
pub(crate) type Sink = Box<dyn FnMut(&WatchResponse) -> bool + Send>;

/// The stream is closed when the connection and all its watches have dropped this value.
pub(crate) struct WatchStream {
    shared: Arc<Shared>,
    creates: mpsc::Sender<(Vec<u8>, WatchOptions)>,
    _task: AbortOnDropHandle<()>,
}

/// One watch on a stream. Dropping it cancels the watch.
pub(crate) struct StreamWatch {
    stream: Arc<WatchStream>,
    id: i64,
    failure: oneshot::Receiver<Error>,
}

struct Shared {
    state: Mutex<State>,
    has_cancels: Notify,
}

struct State {
    watches: HashMap<i64, Slot>,
    /// The id for the next watch; `None` once the stream takes no more.
    next_id: Option<i64>,
    /// The watches that the server has, and is yet to be told to cancel.
    cancels: Vec<i64>,
}

struct Slot {
    /// `None` once the server has created the watch.
    on_created: Option<oneshot::Sender<()>>,
    sink: Sink,
    on_failure: oneshot::Sender<Error>,
}

impl WatchStream {
    /// Takes over a stream whose first watch the server has created with `id`.
    pub fn start(
        stream: etcd_client::WatchStream,
        id: i64,
        sink: Sink,
        broken: impl Future<Output = ()> + Send + 'static,
    ) -> (Arc<Self>, StreamWatch) {
        let (on_failure, failure) = oneshot::channel();
        let state = State {
            watches: HashMap::from([(id, Slot { on_created: None, sink, on_failure })]),
            // A server that chooses the ids itself, such as a proxy, gets a stream for each watch.
            next_id: (id == FIRST_ID).then_some(id + 1),
            cancels: Vec::new(),
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), has_cancels: Notify::new() });
        let (creates, queued) = mpsc::channel(QUEUED_CREATES);
        let (requests, replies) = stream.split();
        let served = shared.clone();
        let task = tokio::spawn(async move {
            let ended = tokio::select! {
                () = broken => Ok(()),
                ended = served.receive(replies) => ended,
                ended = served.send(requests, queued) => ended,
            };
            served.end(ended.err());
        });
        let stream = Arc::new(Self { shared, creates, _task: AbortOnDropHandle::new(task) });
        (stream.clone(), StreamWatch { stream, id, failure })
    }

    pub fn takes_watches(&self) -> bool {
        self.shared.state.lock().next_id.is_some()
    }

    /// Returns once the server has created the watch, or with `None` if this stream takes no more.
    pub async fn add(
        self: Arc<Self>,
        key: Vec<u8>,
        options: WatchOptions,
        sink: Sink,
    ) -> Option<StreamWatch> {
        let ((on_created, created), (on_failure, failure)) =
            (oneshot::channel(), oneshot::channel());
        let id = {
            let mut state = self.shared.state.lock();
            let id = state.next_id?;
            state.next_id = Some(id + 1);
            state.watches.insert(id, Slot { on_created: Some(on_created), sink, on_failure });
            id
        };
        let watch = StreamWatch { stream: self.clone(), id, failure };
        // Some releases stop reading requests after a refusal, so the send alone may never end.
        let send = self.creates.send((key, options.with_watch_id(id)));
        try_join(send.map_err(drop), created.map_err(drop)).await.ok()?;
        Some(watch)
    }
}

impl StreamWatch {
    /// Completes when the sink gets no more replies, with the stream's error if it has failed.
    pub async fn ended(mut self) -> Result<()> {
        (&mut self.failure).await.map_or(Ok(()), Err)
    }
}

impl Drop for StreamWatch {
    fn drop(&mut self) {
        let shared = &self.stream.shared;
        let mut state = shared.state.lock();
        // A watch that is not created yet is cancelled when its reply comes.
        if state.watches.remove(&self.id).is_some_and(|slot| slot.on_created.is_none()) {
            shared.cancel(&mut state, self.id);
        }
    }
}

impl Shared {
    async fn receive(&self, mut replies: WatchResponseStream) -> Result<()> {
        while let Some(reply) = replies.message().await.map_err(error::of_read)? {
            self.dispatch(&reply);
        }
        Ok(())
    }

    fn dispatch(&self, reply: &WatchResponse) {
        let (id, mut state) = (reply.watch_id(), self.state.lock());
        if reply.created() && reply.canceled() {
            // A refusal need not name its watch, so all that are unanswered try another stream.
            state.next_id = None;
            state.watches.retain(|_, slot| slot.on_created.is_none());
        } else if reply.canceled() {
            state.watches.remove(&id);
        } else if let Some(slot) = state.watches.get_mut(&id) {
            if let Some(on_created) = slot.on_created.take() {
                let _ = on_created.send(());
            }
            if !(slot.sink)(reply) {
                state.watches.remove(&id);
                self.cancel(&mut state, id);
            }
        } else if reply.created() {
            self.cancel(&mut state, id);
        }
    }

    fn cancel(&self, state: &mut State, id: i64) {
        state.cancels.push(id);
        self.has_cancels.notify_one();
    }

    async fn send(
        &self,
        mut requests: WatchRequestSender,
        mut creates: mpsc::Receiver<(Vec<u8>, WatchOptions)>,
    ) -> Result<()> {
        let closed = |_| Error::new(ErrorKind::Unavailable, "the stream of watches was closed");
        loop {
            tokio::select! {
                create = creates.recv() => {
                    let Some((key, options)) = create else { return Ok(()) };
                    requests.watch(key, Some(options)).await.map_err(closed)?;
                }
                () = self.has_cancels.notified() => {
                    let cancels = std::mem::take(&mut self.state.lock().cancels);
                    for id in cancels {
                        requests.cancel(id).await.map_err(closed)?;
                    }
                }
            }
        }
    }

    /// Ends every watch.
    fn end(&self, failure: Option<Error>) {
        let mut state = self.state.lock();
        state.next_id = None;
        for (_, slot) in state.watches.drain() {
            if let Some(failure) = &failure {
                let _ = slot.on_failure.send(failure.clone());
            }
        }
    }
}
