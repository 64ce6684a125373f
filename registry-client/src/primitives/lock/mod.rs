//! Fair locks on a queue of ephemeral tickets.

mod guard;
mod line;
mod queue;
mod tickets;
mod turn;

use std::{num::NonZeroUsize, time::Duration};

use rollkeep_api::{Bytes, Error, ErrorKind, IntoKey, Key, Result, Ticket, TicketKind, limits};
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep, sleep_until},
};

pub use self::{guard::LockGuard, queue::Contender};
use self::{
    tickets::{QueuedTicket, Tickets},
    turn::Turn,
};
use crate::{
    Client, input,
    session::{Attempt, CallKind, REWATCH_PAUSE},
};

/// A handle for acquiring a lock. Creating it does not contact the store.
///
/// A caller that holds the lock or waits for it is a *contender*. Each contender stores an
/// ephemeral key, its *ticket*, directly below the lock's key. Contenders get the lock in the order
/// of their tickets. Every call is a new contender, even within one process. To share a held lock,
/// see [`LockGuard::reenter`].
///
/// ```
/// # use rollkeep::{Client, Transaction};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
/// # let client = Client::connect("memory:").await?;
/// let guard = client.lock("/locks/report").acquire().await?;
/// client.commit(Transaction::new().fenced(guard.fence()).put("/report", "done")).await?;
/// guard.release().await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// A call that is dropped, fails or loses its reply leaves no ticket behind. It does lose its place
/// in the queue. If you keep the future without polling it, it keeps its place. When its turn
/// comes, it holds the lock until you drop it.
#[derive(Debug, Clone)]
#[must_use = "a lock does nothing until it is acquired"]
pub struct Lock {
    client: Client,
    key: Result<Key>,
    kind: TicketKind,
    /// `None` for a lock that is not a semaphore.
    permits: Option<NonZeroUsize>,
    value: Result<Bytes>,
}

impl Client {
    /// Returns the lock with this key, which has one holder at a time. An invalid key is reported
    /// when the lock is used.
    pub fn lock(&self, key: impl IntoKey) -> Lock {
        Lock {
            client: self.clone(),
            key: lock_key(key),
            kind: TicketKind::Exclusive,
            permits: None,
            value: Ok(Bytes::copy_from_slice(self.name().as_bytes())),
        }
    }

    /// Returns a lock that many readers can hold together. Writers use [`lock`](Self::lock) with
    /// the same key, and never hold it together with a reader. A reader waits behind every earlier
    /// writer.
    pub fn read_lock(&self, key: impl IntoKey) -> Lock {
        Lock { kind: TicketKind::Shared, ..self.lock(key) }
    }

    /// Returns a lock that up to `permits` callers can hold at a time.
    ///
    /// All its contenders must give the same number. If an earlier contender gave another number,
    /// acquiring fails as [`InvalidInput`](ErrorKind::InvalidInput).
    pub fn semaphore(&self, key: impl IntoKey, permits: usize) -> Lock {
        match NonZeroUsize::new(permits) {
            permits @ Some(_) => Lock { permits, ..self.lock(key) },
            None => Lock {
                key: Err(input::invalid("a semaphore needs at least 1 permit")),
                ..self.lock(key)
            },
        }
    }
}

impl Lock {
    /// Sets the ticket's value, which others see in the queue. The default is the client's name.
    pub fn with_value(self, value: impl AsRef<[u8]>) -> Self {
        let value = self.key.clone().and_then(|key| input::value(&key, value.as_ref()));
        Self { value, ..self }
    }

    /// Waits for the lock, with no time limit. It keeps waiting if the connection is lost. A waiter
    /// whose ticket is lost goes to the back of the queue.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call removes its ticket, or releases the lock if its turn has just come. A new
    /// call starts at the back of the queue.
    pub async fn acquire(&self) -> Result<LockGuard> {
        let lock = self.clone();
        self.in_task(async move { lock.wait_until_held(&SetOnce::new()).await }).await
    }

    /// Takes the lock if it is free, and otherwise returns `None` without waiting.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call removes its ticket, so a lock that it had just taken is released.
    pub async fn try_acquire(&self) -> Result<Option<LockGuard>> {
        let lock = self.clone();
        self.in_task(async move { lock.contend(None).await }).await
    }

    /// Waits for the lock for at most `timeout`. Returns `None` if another contender is still ahead
    /// after that time.
    ///
    /// A free lock is acquired however short the timeout is, so the call can take as long as
    /// [`try_acquire`](Self::try_acquire) does. It fails as [`Unavailable`](ErrorKind::Unavailable)
    /// if the time has run out and the client is not connected.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call removes its ticket, or releases the lock if its turn has just come. A new
    /// call starts at the back of the queue.
    pub async fn acquire_timeout(&self, timeout: Duration) -> Result<Option<LockGuard>> {
        if timeout.is_zero() {
            return self.try_acquire().await;
        }
        let lock = self.clone();
        self.in_task(async move {
            let found_taken = SetOnce::new();
            tokio::select! {
                biased;
                held = lock.wait_until_held(&found_taken) => held.map(Some),
                given_up = lock.give_up_after(timeout, &found_taken) => given_up.map(|()| None),
            }
        })
        .await
    }

    /// Lists the lock's holders and waiters, oldest first.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn queue(&self) -> Result<Vec<Contender>> {
        let key = self.context(self.key.clone())?;
        self.client
            .read("lock", key, |attempt, key| async move { queue::read(&attempt, &key).await })
            .await
    }

    /// A ticket ends with its session, so an attempt that is cut short counts as a plain failure.
    async fn in_task<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.context(self.client.check_writable())?;
        self.client.manager.in_task(CallKind::Read, call).await
    }

    async fn wait_until_held(&self, found_taken: &SetOnce<()>) -> Result<LockGuard> {
        let began = Instant::now();
        loop {
            match self.contend(Some(found_taken)).await {
                Ok(Some(guard)) => {
                    self.client.manager.record_lock_wait(began.elapsed());
                    return Ok(guard);
                }
                Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                _ => sleep(REWATCH_PAUSE).await,
            }
        }
    }

    /// Succeeds once the time is over and the store has shown another contender ahead. Fails if
    /// the time is over and the store cannot be asked.
    async fn give_up_after(&self, timeout: Duration, found_taken: &SetOnce<()>) -> Result<()> {
        let manager = &self.client.manager;
        let answer_due = manager.deadline();
        sleep(timeout).await;
        self.context(tokio::select! {
            biased;
            failure = manager.next_failure() => Err(failure),
            _ = found_taken.wait() => Ok(()),
            () = sleep_until(answer_due) => {
                Err(Error::new(ErrorKind::Unavailable, "the store did not answer in time"))
            }
        })
    }

    /// With `found_taken`, waits for the lock, and sets it when another contender is ahead.
    /// Without, returns `None` in that case.
    async fn contend(&self, found_taken: Option<&SetOnce<()>>) -> Result<Option<LockGuard>> {
        let manager = &self.client.manager;
        let key = &self.context(self.key.clone())?;
        let value = &self.context(self.value.clone())?;
        let try_once = |attempt: Attempt| async move {
            let tickets = self.client.reconcilers.get::<Tickets>();
            tickets.discard_unwanted(key, &attempt).await?;
            let (kind, permits) = (self.kind, self.permits);
            let mut ticket = Ticket::new(key.clone(), kind, value.clone());
            if let Some(permits) = permits {
                ticket = ticket.with_permits(turn::stored_permits(permits));
            }
            let (queued, ticket) =
                QueuedTicket::take(&self.client, attempt.clone(), ticket).await?;
            let turn = Turn { lock: key, kind, permits, ticket: &ticket, lease: queued.lease() };
            let holds = match found_taken {
                Some(found_taken) => {
                    turn.wait(manager, &attempt, &tickets.lines, found_taken).await.map(|()| true)
                }
                None => turn.holds_now(&attempt).await,
            };
            match holds {
                Ok(true) => {
                    Ok(Some(LockGuard::new(self.client.clone(), key.clone(), queued, ticket)))
                }
                Ok(false) => queued.leave().await.map(|()| None),
                // Until it is gone, a ticket with the wrong count could fail other contenders.
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    queued.leave().await.and(Err(error))
                }
                Err(error) => Err(error),
            }
        };
        manager.observe("lock", Some(key), manager.retry(try_once)).await
    }

    fn context<T>(&self, result: Result<T>) -> Result<T> {
        self.client.context("lock", self.key.as_ref().ok(), result)
    }
}

/// Checks a lock's key, which must leave room for a ticket's name below it.
pub(crate) fn lock_key(key: impl IntoKey) -> Result<Key> {
    const BYTES: usize = limits::KEY_BYTES - 1 - limits::TICKET_NAME_BYTES;
    const SEGMENTS: usize = limits::KEY_SEGMENTS - 1;
    let key = input::key(key)?;
    if key.as_str().len() > BYTES || key.segments().count() > SEGMENTS {
        return Err(input::invalid(format!(
            "the lock's key is too long to store tickets below it: the limit is {BYTES} bytes and {SEGMENTS} segments"
        )));
    }
    Ok(key)
}
