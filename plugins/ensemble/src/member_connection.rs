use std::{ops::Deref, sync::Arc};

use futures::{StreamExt, stream};
use rollkeep_api::{Change, Changes, Commit, Error, ErrorKind, Result};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// The most bytes of requests under way, so that a heartbeat never has much ahead of it.
const WINDOW_BYTES: usize = 2 << 20;
/// What a commit counts as beside its values, which allows 256 small ones.
const COMMIT_BYTES: usize = 8 << 10;
/// What a read counts as, since its reply may be large.
const READ_BYTES: usize = 32 << 10;
const FEED_CHANGES: usize = 64;

/// One connection to one member. Once broken it stays so, and the [`Link`](crate::Link) dials
/// another.
#[derive(Debug)]
pub struct Line<C> {
    connection: C,
    broken: CancellationToken,
    window: Semaphore,
}

impl<C: Send + Sync + 'static> Line<C> {
    pub(crate) fn new(connection: C, broken: CancellationToken) -> Self {
        Self { connection, broken, window: Semaphore::new(WINDOW_BYTES) }
    }

    /// Cancelled when the line is broken. Cancelling it breaks the line.
    pub fn broken(&self) -> &CancellationToken {
        &self.broken
    }

    /// Runs a call that changes nothing, and gives it up if the line breaks.
    pub async fn read<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = call => result,
            () = self.broken.cancelled() => Err(lost()),
        }
    }

    /// Waits for room to send a commit, or with `None` a read. Fails if the line is broken.
    pub async fn admit(&self, commit: Option<&Commit>) -> Result<SemaphorePermit<'_>> {
        let writes = commit.iter().flat_map(|commit| &commit.writes);
        let values: usize = writes.filter_map(|write| write.value()).map(|value| value.len()).sum();
        let weight = commit.map_or(READ_BYTES, |_| COMMIT_BYTES + values).min(WINDOW_BYTES) as u32;
        let permit = self.broken.run_until_cancelled(self.window.acquire_many(weight)).await;
        permit.and_then(Result::ok).ok_or_else(lost)
    }

    /// A watch whose changes come from a task. The task ends with the stream, or with the line.
    pub fn feed<F>(self: Arc<Self>, follow: impl FnOnce(Arc<Self>, Feed) -> F) -> Changes
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel(FEED_CHANGES);
        let broken = self.broken.clone();
        let following = follow(self, Feed(sender));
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

impl<C> Deref for Line<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.connection
    }
}

/// The sending end of a watch.
#[derive(Debug)]
pub struct Feed(mpsc::Sender<Change>);

impl Feed {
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
