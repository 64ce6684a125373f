//! A held lock.

use std::{fmt, slice, sync::Arc, time::Duration};

use rollkeep_api::{Condition, Entry, FencingToken, Key, Result};
use tokio::time::sleep;

use super::{queue, tickets::QueuedTicket};
use crate::{
    Client, Fence,
    primitives::fence::Holder,
    session::{Access, Attempt, REWATCH_PAUSE, SessionManager},
};

/// How long a lock is held before its ticket is watched. Most are released sooner, at no cost.
const WATCH_DELAY: Duration = Duration::from_millis(100);

/// A held lock. Dropping the guard releases the lock in the background.
///
/// The lock can be lost: when the client is cut off for too long, or an operator deletes its
/// ticket. That is final. Stop the work on [`lost`](Self::lost), and protect its effects with
/// [`fence`](Self::fence) in the registry and with [`token`](Self::token) elsewhere, since a
/// process can be paused between any check and its next step.
#[must_use = "the lock is released when the guard is dropped"]
pub struct LockGuard(Arc<Held>);

struct Held {
    client: Client,
    queued: QueuedTicket,
    lock: Key,
    token: FencingToken,
    fence: Fence,
}

impl LockGuard {
    pub(super) fn new(client: Client, lock: Key, queued: QueuedTicket, ticket: Entry) -> Self {
        let lease = queued.lease().clone();
        let fence = Fence::new(Condition::Exists(ticket.key.clone()), Holder::Lock(lease.clone()));
        let token = queue::token(&ticket);
        let removal = await_removal(client.manager.clone(), lock.clone(), ticket.key);
        client.manager.spawn(async move {
            tokio::select! {
                () = lease.ended() => {}
                _ = removal => lease.end(),
            }
        });
        Self(Arc::new(Held { client, queued, lock, token, fence }))
    }

    /// The lock's key.
    pub fn key(&self) -> &Key {
        &self.0.lock
    }

    /// The key of the holder's ticket, directly below the lock's.
    pub fn ticket(&self) -> &Key {
        self.0.fence.condition().key()
    }

    /// A number above those of all earlier holders.
    pub fn token(&self) -> FencingToken {
        self.0.token
    }

    /// What makes a [`Transaction`](crate::Transaction::fenced) depend on this guard.
    pub fn fence(&self) -> &Fence {
        &self.0.fence
    }

    /// Whether the lock is still held. It reads the clock, so it is already false in the first
    /// instruction after a long pause.
    pub fn is_held(&self) -> bool {
        self.0.queued.lease().is_live()
    }

    /// Completes once the lock is lost or released.
    ///
    /// While the process runs, that is before the store can hand the lock on by expiry, and soon
    /// after an operator has deleted the ticket.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        let lease = self.0.queued.lease().clone();
        async move { lease.lapsed().await }
    }

    /// Another guard of the same hold. The lock is released with the last of them.
    pub fn reenter(&self) -> Self {
        Self(self.0.clone())
    }

    /// Gives this guard up and, if it is the last, waits until the store has released the lock.
    ///
    /// Releasing a lost lock is no error, and never touches the new holder.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the lock is released in the background.
    pub async fn release(self) -> Result<()> {
        let Some(Held { client, queued, lock, .. }) = Arc::into_inner(self.0) else {
            return Ok(());
        };
        let release = client.manager.in_task(Access::Write, queued.leave());
        client.manager.observe("release", Some(&lock), release).await
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard")
            .field("ticket", self.ticket())
            .field("token", &self.token())
            .field("is_held", &self.is_held())
            .finish()
    }
}

async fn await_removal(manager: Arc<SessionManager>, lock: Key, ticket: Key) -> Result<()> {
    sleep(WATCH_DELAY).await;
    let (lock, tickets) = (&lock, slice::from_ref(&ticket));
    let watch = |attempt: Attempt| async move {
        queue::await_any_removal(&attempt, lock, tickets, false).await
    };
    while !manager.retry_forever(watch).await? {
        sleep(REWATCH_PAUSE).await;
    }
    Ok(())
}
