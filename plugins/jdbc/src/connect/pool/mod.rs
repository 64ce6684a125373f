//! The connections that a session's heartbeats, requests and hints share.
//!
//! An idle session has one connection. Another is opened only while that one is busy. If the server
//! refuses it, the callers take turns and a heartbeat goes first. So the pool never gives up its
//! last connection while that can still be used.
//!
//! sqlx's pool is not used. It pings twice for each query, hides why a connection failed, and
//! reuses a connection whose query was dropped. Here a connection returns to the pool only after
//! its whole response was read, and only outside a transaction.

mod host_connection;
mod open_connections;
mod scripts;
mod upkeep;

use std::{future::poll_fn, pin::pin, sync::atomic::AtomicBool, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::{host_connection::HostConnection, scripts::Freshness};
use self::{
    host_connection::Role,
    open_connections::{OpenConnections, Purpose, no_listening_connection},
};
use crate::{
    connect::{
        connection::Connection,
        dialer::Dialer,
        failure::{Failure, Fault},
    },
    settings::Options,
    sql::dialect::Dialect,
};

/// How long a request waits for a busy connection to become free. After that it opens a new one,
/// which is slower.
const BRIEF_WAIT: Duration = Duration::from_millis(5);
/// How long the session makes do with the connections that it has, after the server refused another.
const FULL_SERVER_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Pool {
    pub dialer: Dialer,
    dialect: &'static Dialect,
    options: Options,
    /// Limits how many requests run at once. Heartbeats need no slot.
    slots: Semaphore,
    open: Mutex<OpenConnections>,
    /// Notified when a connection is returned or closed, or a caller stops waiting for one.
    changed: Notify,
    /// When a further connection last could not be opened.
    refused: Mutex<Option<Instant>>,
    /// The last connection, if its caller dropped it. See [`Self::maintain`].
    abandoned: Mutex<Option<HostConnection>>,
    was_abandoned: Notify,
    /// Shared by all connections that were opened since the last outage. It is cancelled and
    /// replaced when an outage ends.
    generation: Mutex<CancellationToken>,
    /// Notified when a heartbeat is confirmed.
    heartbeat_confirmed: Notify,
    /// How long a script may go without a response while heartbeats on another connection get one.
    response_timeout: Mutex<Duration>,
    /// Set once the server has refused a script as busy. Every script then starts with
    /// [`Dialect::prelude`].
    always_needs_prelude: AtomicBool,
}

/// A connection that was taken from the pool. Dropping it closes the connection, unless the session
/// cannot do without it.
pub(crate) struct PooledConnection<'a> {
    pub connection: HostConnection,
    pool: &'a Pool,
    _slot: Option<SemaphorePermit<'a>>,
    purpose: Purpose,
    is_released: bool,
}

/// Counts a caller as waiting for a connection until it is dropped.
struct Waiting<'a>(&'a Pool, Purpose);

impl Pool {
    pub fn new(dialer: Dialer, dialect: &'static Dialect, options: &Options) -> Self {
        Self {
            dialer,
            dialect,
            options: options.clone(),
            slots: Semaphore::new(options.pool_size),
            open: Mutex::default(),
            changed: Notify::new(),
            refused: Mutex::default(),
            abandoned: Mutex::default(),
            was_abandoned: Notify::new(),
            generation: Mutex::default(),
            heartbeat_confirmed: Notify::new(),
            response_timeout: Mutex::new(scripts::first_response_timeout(options)),
            always_needs_prelude: AtomicBool::new(false),
        }
    }

    /// A connection for a request.
    pub async fn acquire(&self) -> Result<PooledConnection<'_>, Failure> {
        let slot = self.slots.acquire().await;
        let slot =
            slot.map_err(|_| Failure::new(Fault::ConnectionLost, "the session has ended"))?;
        let generation = self.generation();
        let connection = match self.bounded(&generation, self.dialer.database.borrow()).await? {
            Some(borrowed) => HostConnection::new(borrowed, 0, generation, Role::Borrowed),
            None => self.take_or_dial(Purpose::Request, BRIEF_WAIT).await?,
        };
        Ok(self.lend(connection, Purpose::Request, Some(slot)))
    }

    /// Takes an idle connection that was last used no longer ago than `within`, if there is one and
    /// requests do not run on an application's pool.
    pub fn acquire_fresh(&self, within: Duration) -> Option<PooledConnection<'_>> {
        let slot = self.slots.try_acquire().ok().filter(|_| !self.dialer.database.has_pool())?;
        let connection = self.open.lock().take(Purpose::Request, within)?;
        Some(self.lend(connection, Purpose::Request, Some(slot)))
    }

    /// A connection for a heartbeat. If all are in use for longer than `max_wait`, it opens one.
    pub async fn acquire_for_heartbeat(
        &self,
        max_wait: Duration,
    ) -> Result<PooledConnection<'_>, Failure> {
        let connection = self.take_or_dial(Purpose::Heartbeat, max_wait).await?;
        Ok(self.lend(connection, Purpose::Heartbeat, None))
    }

    /// The connection that receives hints, once it is free.
    pub async fn acquire_listening(&self) -> Result<PooledConnection<'_>, Failure> {
        let connection = self.take_when_free(Purpose::Listening).await;
        Ok(self.lend(connection.ok_or_else(no_listening_connection)?, Purpose::Listening, None))
    }

    /// Waits up to `max_wait` until a request would not have to open a connection.
    ///
    /// Each write that waits for the revision row occupies a connection. If all those clients
    /// opened another connection for their background queries, the handshakes would slow the server
    /// down and make the wait longer.
    pub async fn await_idle(&self, max_wait: Duration) {
        let idle = self.wait_for(|open| (!open.are_all_in_use()).then_some(()));
        let _ = timeout(max_wait, idle).await;
    }

    /// Opens a connection that the pool does not know of until it is [added](Self::add).
    pub async fn dial(&self) -> Result<HostConnection, Failure> {
        let generation = self.generation();
        let (host, connection) = self.bounded(&generation, self.dialer.dial()).await?;
        Ok(HostConnection::new(connection, host, generation, Role::Requests))
    }

    /// Adds a connection that has no unread response and no open transaction.
    pub fn add(&self, connection: HostConnection) {
        self.open.lock().start_use(connection.role);
        self.end_use(connection.role, Some(connection));
    }

    /// Adds the connection that receives hints. If it serves requests too, it replaces the idle ones.
    pub async fn add_listening(
        &self,
        connection: Box<dyn Connection>,
        host: usize,
        serves_requests: bool,
    ) {
        let role = if serves_requests { Role::RequestsAndHints } else { Role::Hints };
        self.add(HostConnection::new(connection, host, self.generation(), role));
        if serves_requests {
            self.close_spare(Duration::ZERO).await;
        }
    }

    /// Whether a connection for requests is open.
    pub fn has_connection(&self) -> bool {
        self.open.lock().has_any_for(Purpose::Request)
    }

    /// Whether a connection that receives hints is open.
    pub fn has_listening(&self) -> bool {
        self.open.lock().has_any_for(Purpose::Listening)
    }

    /// Closes the connection that receives hints if nothing else uses it, because then nothing
    /// would show that it is dead.
    pub fn discard_if_only_listening(&self) {
        self.open.lock().remove_idle(|role, _| role == Role::Hints);
    }

    /// Waits for the next hint. It fails when the connection that receives them has closed.
    pub async fn next_hint(&self) -> Result<String, Failure> {
        poll_fn(|context| self.open.lock().poll_hint(context)).await
    }

    /// A token that is cancelled when the next outage ends.
    pub fn generation(&self) -> CancellationToken {
        self.generation.lock().clone()
    }

    /// Tells the scripts that have long had no response that the server does answer.
    pub fn note_heartbeat(&self) {
        self.heartbeat_confirmed.notify_waiters();
    }

    /// Discards the connections from before an outage. They may be dead without having reported an
    /// error, or lead to a server that has been replaced. `survivor` has just worked, so it is
    /// kept.
    pub fn end_outage(&self, survivor: &mut HostConnection) {
        let ended = std::mem::take(&mut *self.generation.lock());
        ended.cancel();
        survivor.generation = self.generation();
        self.discard_idle_since(Instant::now());
    }

    /// Discards the idle connections that have not been used after `time`.
    pub fn discard_idle_since(&self, time: Instant) {
        self.open.lock().remove_idle(|_, last_used| last_used <= time);
        self.changed.notify_waiters();
    }

    /// Refuses further requests, and returns the idle connections.
    pub fn close(&self) -> Vec<HostConnection> {
        self.slots.close();
        drop(self.abandoned.lock().take());
        self.open.lock().remove_idle(|_, _| true)
    }

    fn lend<'a>(
        &'a self,
        connection: HostConnection,
        purpose: Purpose,
        slot: Option<SemaphorePermit<'a>>,
    ) -> PooledConnection<'a> {
        PooledConnection { connection, pool: self, _slot: slot, purpose, is_released: false }
    }

    /// Takes an idle connection, or opens one if none is free within `max_wait`. If that fails,
    /// it goes on waiting for those that are in use.
    async fn take_or_dial(
        &self,
        purpose: Purpose,
        max_wait: Duration,
    ) -> Result<HostConnection, Failure> {
        if let Some(connection) = self.open.lock().take(purpose, Duration::MAX) {
            return Ok(connection);
        }
        // This keeps a heartbeat's place while it dials.
        let _waiting = Waiting::start(self, purpose);
        let began = Instant::now();
        loop {
            let since_refusal = self.refused.lock().map_or(Duration::MAX, |at| at.elapsed());
            let wait = max_wait.max(FULL_SERVER_PAUSE.saturating_sub(since_refusal));
            if let Ok(Some(connection)) = timeout(wait, self.take_when_free(purpose)).await {
                return Ok(connection);
            }
            // A handshake that is cut short counts against the host on MySQL, so only a slow one is.
            let freed_meanwhile = async {
                sleep(FULL_SERVER_PAUSE).await;
                self.take_when_free(purpose).await
            };
            let dialled = tokio::select! {
                dialled = self.dial() => dialled,
                Some(connection) = freed_meanwhile => return Ok(connection),
            };
            let failure = match dialled {
                Ok(connection) => {
                    self.open.lock().start_use(connection.role);
                    return Ok(connection);
                }
                Err(failure) => failure,
            };
            // Any other failure is reported to a request soon, because it says what is wrong.
            let limit = match (failure.fault, purpose) {
                (Fault::Busy, _) | (_, Purpose::Heartbeat) => self.options.request_timeout,
                _ => FULL_SERVER_PAUSE,
            };
            if began.elapsed() > limit || !self.open.lock().has_any_for(purpose) {
                return Err(failure);
            }
            *self.refused.lock() = Some(Instant::now());
        }
    }

    /// Waits for a connection that is open. `None` if there is none to wait for.
    async fn take_when_free(&self, purpose: Purpose) -> Option<HostConnection> {
        let _waiting = Waiting::start(self, purpose);
        self.wait_for(|open| match open.take(purpose, Duration::MAX) {
            None if open.has_any_for(purpose) => None,
            taken => Some(taken),
        })
        .await
    }

    async fn wait_for<T>(&self, mut check: impl FnMut(&mut OpenConnections) -> Option<T>) -> T {
        loop {
            let changed = pin!(self.changed.notified());
            if let Some(found) = check(&mut self.open.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Notes that a connection with this role is no longer in use, and keeps `connection` as idle.
    fn end_use(&self, role: Role, connection: Option<HostConnection>) {
        let is_current = |it: &HostConnection| !it.is_closed() && !it.generation.is_cancelled();
        let mut open = self.open.lock();
        open.end_use(role, connection.filter(|it| is_current(it) && !self.slots.is_closed()));
        drop(open);
        self.changed.notify_waiters();
    }

    async fn close_spare(&self, idle_for: Duration) {
        let spare = self.open.lock().remove_spare(idle_for);
        join_all(spare.into_iter().map(HostConnection::close)).await;
    }
}

impl PooledConnection<'_> {
    /// Returns the connection to the pool. Its script must have ended, outside a transaction.
    pub async fn release(mut self) {
        if self.connection.has_unread_rows {
            return;
        }
        let connection = self.connection.take();
        self.is_released = true;
        match connection.role {
            Role::Borrowed => connection.close().await,
            role => self.pool.end_use(role, Some(connection)),
        }
    }
}

impl Drop for PooledConnection<'_> {
    fn drop(&mut self) {
        let connection = self.connection.take();
        match connection.role {
            _ if self.is_released => {}
            Role::Borrowed => {}
            // The next heartbeat must not wait for a connection that has failed this one.
            role if self.purpose == Purpose::Heartbeat => self.pool.end_use(role, None),
            _ => self.pool.abandon(connection),
        }
    }
}

impl<'a> Waiting<'a> {
    fn start(pool: &'a Pool, purpose: Purpose) -> Self {
        pool.open.lock().start_waiting(purpose);
        Self(pool, purpose)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Self(pool, purpose) = *self;
        pool.open.lock().stop_waiting(purpose);
        if purpose != Purpose::Request {
            pool.changed.notify_waiters();
        }
    }
}
