use std::{ops::Deref, sync::Arc};

use futures::{StreamExt, stream};
use rollkeep_api::{Change, Changes, Commit, Error, ErrorKind, Result};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// The most bytes of requests in flight, so that a heartbeat never waits behind much data.
const WINDOW_BYTES: usize = 2 << 20;
/// The assumed size of a commit without its values. It allows 256 small commits in flight.
const COMMIT_BYTES: usize = 8 << 10;
/// The assumed size of a read, whose reply may be large.
const READ_BYTES: usize = 32 << 10;
const WATCH_BUFFER: usize = 64;

/// One connection to one member. A broken connection is never used again: the
/// [`ClusterConnection`](crate::ClusterConnection) opens another.
#[derive(Debug)]
pub struct MemberConnection<C> {
    inner: C,
    broken: CancellationToken,
    window: Semaphore,
}

impl<C: Send + Sync + 'static> MemberConnection<C> {
    pub(crate) fn new(inner: C, broken: CancellationToken) -> Self {
        Self { inner, broken, window: Semaphore::new(WINDOW_BYTES) }
    }

    /// A token that is cancelled when the connection breaks. Cancelling it marks the connection as
    /// broken.
    pub fn broken(&self) -> &CancellationToken {
        &self.broken
    }

    /// Runs a call that changes nothing, and abandons it if the connection breaks.
    pub async fn read<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = call => result,
            () = self.broken.cancelled() => Err(lost()),
        }
    }

    /// Waits until a commit, or with `None` a read, fits within the limit on requests in flight.
    /// Fails if the connection is broken.
    pub async fn admit(&self, commit: Option<&Commit>) -> Result<SemaphorePermit<'_>> {
        let writes = commit.iter().flat_map(|commit| &commit.writes);
        let values: usize = writes.filter_map(|write| write.value()).map(|value| value.len()).sum();
        let weight = commit.map_or(READ_BYTES, |_| COMMIT_BYTES + values).min(WINDOW_BYTES) as u32;
        let permit = self.broken.run_until_cancelled(self.window.acquire_many(weight)).await;
        permit.and_then(Result::ok).ok_or_else(lost)
    }

    /// Spawns a task that produces the changes of a watch, and returns their stream. The task ends
    /// when the stream is dropped or the connection breaks.
    pub fn spawn_watch<F>(
        self: Arc<Self>,
        follow: impl FnOnce(Arc<Self>, ChangeSender) -> F,
    ) -> Changes
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel(WATCH_BUFFER);
        let broken = self.broken.clone();
        let following = follow(self, ChangeSender(sender));
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::select! {
                biased;
                () = broken.cancelled() => Ok(()),
                result = following => result,
            }
        }));
        let changes = stream::unfold(Some((receiver, task)), |state| async {
            let (mut receiver, task) = state?;
            match receiver.recv().await {
                Some(change) => Some((Ok(change), Some((receiver, task)))),
                None => Some((Err(task.await.ok()?.err()?), None)),
            }
        });
        changes.fuse().boxed()
    }
}

impl<C> Deref for MemberConnection<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.inner
    }
}

/// The sending end of a watch.
#[derive(Debug)]
pub struct ChangeSender(mpsc::Sender<Change>);

impl ChangeSender {
    /// Sends changes, waiting while the reader is behind.
    pub async fn send(&self, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            // Dropping the stream also ends the task that is sending.
            let _ = self.0.send(change).await;
        }
    }
}

fn lost() -> Error {
    Error::new(ErrorKind::Unavailable, "the connection was lost")
}
