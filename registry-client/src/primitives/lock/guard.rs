//! A held lock.

use std::{fmt, slice, sync::Arc, time::Duration};

use rollkeep_api::{Condition, Entry, FencingToken, Key, Result};
use tokio::time::sleep;

use super::{queue, tickets::QueuedTicket};
use crate::{
    Client, Fence,
    primitives::fence::Holder,
    session::{Attempt, CallKind, REWATCH_PAUSE, SessionManager},
};

/// How long a lock is held before the client starts to watch its ticket. Most locks are released
/// sooner, and so never cost a watch.
const WATCH_DELAY: Duration = Duration::from_millis(100);

/// A held lock. Dropping the guard releases the lock in the background.
///
/// The lock is lost if the client is cut off for too long, or if an operator deletes its ticket. A
/// lost lock never comes back. Stop the work when [`lost`](Self::lost) completes. A process can be
/// paused between a check and its next step, so also protect the work's effects: with
/// [`fence`](Self::fence) in the registry, and with [`token`](Self::token) in other systems.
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

    /// The fencing token: a number that is higher than that of every earlier holder.
    pub fn token(&self) -> FencingToken {
        self.0.token
    }

    /// A fence that makes a [`Transaction`](crate::Transaction::fenced) fail once this lock is
    /// lost.
    pub fn fence(&self) -> &Fence {
        &self.0.fence
    }

    /// Whether the lock is still held. This checks the clock, so it is correct even straight after
    /// the process was paused.
    pub fn is_held(&self) -> bool {
        self.0.queued.lease().is_live()
    }

    /// Completes once the lock is lost or released.
    ///
    /// If the session expires while the process is running, this completes before the store can
    /// give the lock to another contender. If an operator deletes the ticket, it completes soon
    /// afterwards.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, and a loss is final. So a new future also reports an earlier loss.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.client.await_lapse(self.0.queued.lease().clone())
    }

    /// Returns another guard for the same acquisition. The lock is released with the last guard.
    pub fn reenter(&self) -> Self {
        Self(self.0.clone())
    }

    /// Drops this guard. If it is the last one, waits until the store has released the lock.
    ///
    /// Releasing a lost lock succeeds, and does not affect the new holder.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the lock is released in the background.
    pub async fn release(self) -> Result<()> {
        let Some(Held { client, queued, lock, .. }) = Arc::into_inner(self.0) else {
            return Ok(());
        };
        let release = client.manager.in_task(CallKind::Write, queued.leave());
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
        queue::await_any_removal(&attempt, lock, tickets, None).await
    };
    while !manager.retry_forever(watch).await? {
        sleep(REWATCH_PAUSE).await;
    }
    Ok(())
}
