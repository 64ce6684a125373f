//! The connections that a session's requests share.
//!
//! sqlx's pool is not used. It pings twice for each query, hides why a connection failed, and
//! reuses a connection whose query was dropped. Here a connection returns to the pool only after
//! its whole response was read, and only outside a transaction.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    connect::{
        connection::Connection,
        dialer::{self, Dialer},
        failure::{Failure, Fault},
        rows::StatementResult,
    },
    settings::Options,
    sql::dialect::Dialect,
};

/// How long a request waits for a busy connection to become free. After that it opens a new one,
/// which is slower.
const BRIEF_WAIT: Duration = Duration::from_millis(5);
/// How long a request on a connection from before an outage may continue after the outage has
/// ended.
const OLD_CONNECTION_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Pool {
    pub dialer: Dialer,
    dialect: &'static Dialect,
    size: usize,
    request_timeout: Duration,
    idle_timeout: Duration,
    slots: Semaphore,
    /// The idle connections and when each was returned, oldest first.
    idle: Mutex<Vec<(HostConnection, Instant)>>,
    returned: Notify,
    /// Cancelled when the latest write gives up its connection.
    write: Mutex<Option<CancellationToken>>,
    /// Shared by all connections that were opened since the last outage. It is cancelled and
    /// replaced when an outage ends.
    generation: Mutex<CancellationToken>,
    /// Set once the server has refused a script as busy. Every script then starts with
    /// [`Dialect::prelude`].
    always_needs_prelude: AtomicBool,
}

/// A connection, with the host that it leads to and the generation in which it was opened.
pub(crate) struct HostConnection {
    inner: Box<dyn Connection>,
    host: usize,
    generation: CancellationToken,
    is_borrowed: bool,
    /// Whether a script has succeeded on it.
    has_succeeded: bool,
}

/// A connection that was taken from the pool. Dropping it closes the connection instead of
/// returning it.
pub(crate) struct PooledConnection<'a> {
    pub connection: HostConnection,
    pool: &'a Pool,
    _slot: SemaphorePermit<'a>,
    write: Option<DropGuard>,
}

/// Whether a script must run on the server that currently takes writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// It must. The script also asks whether the server is read-only, and fails if it is.
    Latest,
    /// Like `Latest`, for a script that writes. A read-only server normally refuses it without an
    /// extra query.
    Write,
    /// Like `Write`, for a script that also commits. See [`Connection::commit`].
    Commit,
    /// Any server may answer.
    Any,
}

impl Pool {
    pub fn new(dialer: Dialer, dialect: &'static Dialect, options: &Options) -> Self {
        Self {
            dialer,
            dialect,
            size: options.pool_size,
            request_timeout: options.request_timeout,
            idle_timeout: options.idle_timeout,
            slots: Semaphore::new(options.pool_size),
            idle: Mutex::default(),
            returned: Notify::new(),
            write: Mutex::default(),
            generation: Mutex::default(),
            always_needs_prelude: AtomicBool::new(false),
        }
    }

    /// Runs a script that leaves no transaction open, on any connection.
    pub async fn query(
        &self,
        script: Vec<String>,
        freshness: Freshness,
    ) -> Result<Vec<StatementResult>, Failure> {
        let mut pooled = self.acquire().await?;
        let results = self.query_on(&mut pooled.connection, script, freshness).await?;
        if !results.last().is_some_and(|result| result.is_truncated) {
            pooled.release().await;
        }
        Ok(results)
    }

    /// Runs a script that leaves no transaction open.
    ///
    /// A server does not notice that a client has gone while it waits for a lock. So the first
    /// script on a connection bounds that wait: otherwise a client that keeps giving up and
    /// connecting again would use up the server's connections while a table is locked.
    pub async fn query_on(
        &self,
        connection: &mut HostConnection,
        mut script: Vec<String>,
        freshness: Freshness,
    ) -> Result<Vec<StatementResult>, Failure> {
        let needs_prelude =
            !connection.has_succeeded || self.always_needs_prelude.load(Ordering::Relaxed);
        let prelude = if needs_prelude { self.dialect.prelude } else { &[] };
        script.splice(..0, prelude.iter().map(|&statement| statement.to_owned()));
        let results =
            self.run_repeatable(connection, script, freshness).await.inspect_err(|failure| {
                self.always_needs_prelude.fetch_or(failure.fault == Fault::Busy, Ordering::Relaxed);
            })?;
        connection.has_succeeded = true;
        Ok(results.into_iter().skip(prelude.len()).collect())
    }

    /// Runs statements that are safe to repeat, so an error never leaves the outcome unknown.
    pub async fn run_repeatable(
        &self,
        connection: &mut HostConnection,
        mut script: Vec<String>,
        freshness: Freshness,
    ) -> Result<Vec<StatementResult>, Failure> {
        let must_check = match freshness {
            Freshness::Latest => true,
            Freshness::Write | Freshness::Commit => self.dialect.read_only_has_exceptions,
            Freshness::Any => false,
        };
        let read_only_query = self.dialect.read_only.filter(|_| must_check);
        script.extend(read_only_query.map(str::to_owned));
        let mut results = Vec::with_capacity(script.len());
        self.run(connection, &script, freshness == Freshness::Commit, &mut results).await?;
        let read_only_check =
            results.pop_if(|last| read_only_query.is_some() && !last.is_truncated);
        if read_only_check.as_ref().is_some_and(dialer::says_read_only) {
            self.discard_idle();
            return Err(dialer::read_only());
        }
        Ok(results)
    }

    /// Runs a script that ends with `COMMIT`. After a failure, `results` shows which statements
    /// completed.
    pub async fn commit(
        &self,
        connection: &mut HostConnection,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        self.run(connection, script, true, results).await
    }

    /// Runs a script unchanged, with a timeout.
    async fn run(
        &self,
        connection: &mut HostConnection,
        script: &[String],
        commits: bool,
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        let request = match commits {
            true => connection.inner.commit(script, results),
            false => connection.inner.run(script, results),
        };
        let result = self.bounded(&connection.generation, request).await;
        if result.as_ref().is_err_and(|failure| failure.fault == Fault::ReadOnly) {
            self.dialer.pass_over(connection.host);
        }
        // What broke one connection has most likely broken the others.
        if result
            .as_ref()
            .is_err_and(|it| matches!(it.fault, Fault::ConnectionLost | Fault::ReadOnly))
        {
            self.discard_idle();
        }
        result
    }

    pub async fn acquire(&self) -> Result<PooledConnection<'_>, Failure> {
        let slot = self.slots.acquire().await;
        let slot =
            slot.map_err(|_| Failure::new(Fault::ConnectionLost, "the session has ended"))?;
        let generation = self.generation();
        let connection = match self.bounded(&generation, self.dialer.database.borrow()).await? {
            Some(inner) => HostConnection {
                inner,
                host: 0,
                generation,
                is_borrowed: true,
                has_succeeded: false,
            },
            None => match self.reuse().await {
                Some(connection) => connection,
                None => self.dial().await?,
            },
        };
        Ok(PooledConnection { connection, pool: self, _slot: slot, write: None })
    }

    /// If a write is using a connection and none is idle, waits up to `max_wait` for the write to
    /// end.
    ///
    /// Each write that waits for the revision row occupies a connection. If all those clients
    /// opened another connection for their background queries, the handshakes would slow the server
    /// down and make the wait longer.
    pub async fn await_write(&self, max_wait: Duration) {
        let write = self.write.lock().clone();
        if let Some(write) = write.filter(|_| self.idle.lock().is_empty()) {
            let _ = timeout(max_wait, write.cancelled()).await;
        }
    }

    /// Takes an idle connection that was last used no longer ago than `within`, if there is one. It
    /// never borrows from an application's pool.
    pub fn acquire_fresh(&self, within: Duration) -> Option<PooledConnection<'_>> {
        let slot = self.slots.try_acquire().ok()?;
        let (connection, _) = self.idle.lock().pop_if(|(_, since)| since.elapsed() <= within)?;
        Some(PooledConnection { connection, pool: self, _slot: slot, write: None })
    }

    /// A new connection, which does not count towards the pool's size.
    pub async fn dial(&self) -> Result<HostConnection, Failure> {
        let generation = self.generation();
        let (host, inner) = self.bounded(&generation, self.dialer.dial()).await?;
        Ok(HostConnection { inner, host, generation, is_borrowed: false, has_succeeded: false })
    }

    /// A token that is cancelled when the next outage ends.
    pub fn generation(&self) -> CancellationToken {
        self.generation.lock().clone()
    }

    /// Discards the connections from before an outage. They may be dead without having reported an
    /// error, or lead to a server that has been replaced. `survivor` has just worked, so it is
    /// kept.
    pub fn end_outage(&self, survivor: &mut HostConnection) {
        let ended = std::mem::take(&mut *self.generation.lock());
        ended.cancel();
        survivor.generation = self.generation();
        self.discard_idle();
    }

    pub fn discard_idle(&self) {
        self.idle.lock().clear();
    }

    /// Closes the connections that have been idle for long, all but one.
    pub async fn shrink(&self) {
        let spare: Vec<_> = {
            let mut idle = self.idle.lock();
            let old = idle.partition_point(|(_, since)| since.elapsed() >= self.idle_timeout);
            let spare = old.min(idle.len().saturating_sub(1));
            idle.drain(..spare).collect()
        };
        join_all(spare.into_iter().map(|(connection, _)| connection.close())).await;
    }

    /// Refuses further requests, and returns the idle connections.
    pub fn close(&self) -> Vec<HostConnection> {
        self.slots.close();
        self.idle.lock().drain(..).map(|(connection, _)| connection).collect()
    }

    async fn reuse(&self) -> Option<HostConnection> {
        let take = || self.idle.lock().pop().map(|(connection, _)| connection);
        let wait = async {
            loop {
                let returned = self.returned.notified();
                let is_alone = self.size - self.slots.available_permits() == 1;
                match take() {
                    None if !is_alone => returned.await,
                    connection => return connection,
                }
            }
        };
        timeout(BRIEF_WAIT, wait).await.unwrap_or_else(|_| take())
    }

    async fn bounded<T>(
        &self,
        generation: &CancellationToken,
        request: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let outlived = async {
            generation.cancelled().await;
            sleep(OLD_CONNECTION_GRACE).await;
        };
        tokio::select! {
            biased;
            result = request => return result,
            () = outlived => {}
            () = sleep(self.request_timeout) => {}
        }
        Err(Failure::new(Fault::ConnectionLost, "no answer came"))
    }
}

impl HostConnection {
    /// The index of the host that it leads to.
    pub fn host(&self) -> usize {
        self.host
    }

    pub async fn close(self) {
        self.inner.close().await;
    }
}

impl PooledConnection<'_> {
    /// Marks the connection as used by a write, which may wait for the revision row. See
    /// [`Pool::await_write`].
    pub fn for_write(mut self) -> Self {
        if !self.connection.is_borrowed {
            let ended = self.pool.write.lock().insert(CancellationToken::new()).clone();
            self.write = Some(ended.drop_guard());
        }
        self
    }

    /// Returns the connection to the pool. It must have no unread response and no open transaction.
    pub async fn release(self) {
        let Self { connection, pool, _slot, write: _write } = self;
        if connection.is_borrowed {
            return connection.close().await;
        }
        let mut idle = pool.idle.lock();
        if !connection.generation.is_cancelled() && !pool.slots.is_closed() {
            idle.push((connection, Instant::now()));
            pool.returned.notify_one();
        }
    }
}
