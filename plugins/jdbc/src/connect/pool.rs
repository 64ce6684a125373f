//! The connections that a session's requests share.
//!
//! sqlx's pool pings twice for each query, hides why a connection failed and takes back one whose
//! query was dropped. Here a connection returns only after a whole answer, outside a transaction.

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
        rows::Answer,
    },
    settings::Options,
    sql::dialect::Dialect,
};

/// How long a request waits for a connection in use before it opens another, which takes longer.
const BRIEF_WAIT: Duration = Duration::from_millis(5);
/// How long a request on a connection from before an outage may go on after it.
const LAST_CHANCE: Duration = Duration::from_secs(2);

pub(crate) struct Pool {
    pub dialer: Dialer,
    dialect: &'static Dialect,
    size: usize,
    request_timeout: Duration,
    idle_timeout: Duration,
    slots: Semaphore,
    /// The most recently used last.
    idle: Mutex<Vec<(Link, Instant)>>,
    returned: Notify,
    /// Cancelled when the latest lease for a write ends.
    write: Mutex<Option<CancellationToken>>,
    /// Cancelled and replaced when an outage ends.
    era: Mutex<CancellationToken>,
    /// Whether a statement has failed for want of [`Dialect::caution`].
    needs_caution: AtomicBool,
}

/// A connection, and what is known of it.
pub(crate) struct Link {
    connection: Box<dyn Connection>,
    host: usize,
    era: CancellationToken,
    is_borrowed: bool,
    /// Whether a script has succeeded on it.
    is_proven: bool,
}

/// A connection that is taken from the pool. Dropping it cuts the connection.
pub(crate) struct Lease<'a> {
    pub link: Link,
    pool: &'a Pool,
    _slot: SemaphorePermit<'a>,
    write: Option<DropGuard>,
}

/// Whether an answer may come from a server that has stopped being the writer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    Latest,
    /// As `Latest`, for a script that a read-only server should refuse by itself.
    Write,
    /// As `Write`, for a script that also commits. See [`Connection::commit`].
    Commit,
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
            era: Mutex::default(),
            needs_caution: AtomicBool::new(false),
        }
    }

    /// Runs a script that leaves no transaction open, on any connection.
    pub async fn query(
        &self,
        script: Vec<String>,
        freshness: Freshness,
    ) -> Result<Vec<Answer>, Failure> {
        let mut lease = self.lease().await?;
        let answers = self.query_on(&mut lease.link, script, freshness).await?;
        if !answers.last().is_some_and(|answer| answer.is_cut) {
            lease.release().await;
        }
        Ok(answers)
    }

    /// Runs a script that leaves no transaction open.
    ///
    /// A server does not notice that a client has gone while it waits for a lock. So the first
    /// script on a connection bounds that wait: otherwise a client that keeps giving up and
    /// connecting again would use up the server's connections while a table is locked.
    pub async fn query_on(
        &self,
        link: &mut Link,
        mut script: Vec<String>,
        freshness: Freshness,
    ) -> Result<Vec<Answer>, Failure> {
        let is_cautious = !link.is_proven || self.needs_caution.load(Ordering::Relaxed);
        let caution = if is_cautious { self.dialect.caution } else { &[] };
        script.splice(..0, caution.iter().map(|&statement| statement.to_owned()));
        let answers = self.ask(link, script, freshness).await.inspect_err(|failure| {
            self.needs_caution.fetch_or(failure.fault == Fault::Busy, Ordering::Relaxed);
        })?;
        link.is_proven = true;
        Ok(answers.into_iter().skip(caution.len()).collect())
    }

    /// Runs statements that are safe to repeat, so an error never leaves the outcome unknown.
    pub async fn ask(
        &self,
        link: &mut Link,
        mut script: Vec<String>,
        freshness: Freshness,
    ) -> Result<Vec<Answer>, Failure> {
        let must_ask = match freshness {
            Freshness::Latest => true,
            Freshness::Write | Freshness::Commit => self.dialect.read_only_has_exceptions,
            Freshness::Any => false,
        };
        let guard = self.dialect.read_only.filter(|_| must_ask);
        script.extend(guard.map(str::to_owned));
        let mut answers = Vec::with_capacity(script.len());
        self.run(link, &script, freshness == Freshness::Commit, &mut answers).await?;
        let verdict = answers.pop_if(|last| guard.is_some() && !last.is_cut);
        if verdict.is_some_and(|verdict| !verdict.rows.is_empty()) {
            self.discard_idle();
            return Err(dialer::read_only());
        }
        Ok(answers)
    }

    /// Runs a script that ends with `COMMIT`. After a failure, `answers` says how far it got.
    pub async fn commit(
        &self,
        link: &mut Link,
        script: &[String],
        answers: &mut Vec<Answer>,
    ) -> Result<(), Failure> {
        self.run(link, script, true, answers).await
    }

    /// Runs a script as it is, for a bounded time.
    async fn run(
        &self,
        link: &mut Link,
        script: &[String],
        commits: bool,
        answers: &mut Vec<Answer>,
    ) -> Result<(), Failure> {
        let request = match commits {
            true => link.connection.commit(script, answers),
            false => link.connection.run(script, answers),
        };
        let result = self.bounded(&link.era, request).await;
        if result.as_ref().is_err_and(|failure| failure.fault == Fault::ReadOnly) {
            self.dialer.pass_over(link.host);
        }
        // What broke one connection has most likely broken the others.
        if result.as_ref().is_err_and(|it| matches!(it.fault, Fault::Link | Fault::ReadOnly)) {
            self.discard_idle();
        }
        result
    }

    pub async fn lease(&self) -> Result<Lease<'_>, Failure> {
        let slot = self.slots.acquire().await;
        let slot = slot.map_err(|_| Failure::new(Fault::Link, "the session has ended"))?;
        let era = self.era();
        let link = match self.bounded(&era, self.dialer.database.borrow()).await? {
            Some(connection) => {
                Link { connection, host: 0, era, is_borrowed: true, is_proven: false }
            }
            None => match self.reuse().await {
                Some(link) => link,
                None => self.dial().await?,
            },
        };
        Ok(Lease { link, pool: self, _slot: slot, write: None })
    }

    /// If a write has the connection that a query would use, waits at most `patience` for its end.
    ///
    /// When writes queue for the revision row, each takes up its client's connection. If every such
    /// client opened another for its routine queries, the handshakes would keep the queue long.
    pub async fn await_write(&self, patience: Duration) {
        let write = self.write.lock().clone();
        if let Some(write) = write.filter(|_| self.idle.lock().is_empty()) {
            let _ = timeout(patience, write.cancelled()).await;
        }
    }

    /// An idle connection of the session's own that has answered within this time, if there is one.
    pub fn lease_fresh(&self, within: Duration) -> Option<Lease<'_>> {
        let slot = self.slots.try_acquire().ok()?;
        let (link, _) = self.idle.lock().pop_if(|(_, since)| since.elapsed() <= within)?;
        Some(Lease { link, pool: self, _slot: slot, write: None })
    }

    /// A new connection, which does not count towards the pool's size.
    pub async fn dial(&self) -> Result<Link, Failure> {
        let era = self.era();
        let (host, connection) = self.bounded(&era, self.dialer.dial()).await?;
        Ok(Link { connection, host, era, is_borrowed: false, is_proven: false })
    }

    /// A token that is cancelled when the next outage ends.
    pub fn era(&self) -> CancellationToken {
        self.era.lock().clone()
    }

    /// Gives up the connections from before an outage, which may be dead without a sign, or lead
    /// to a server that has been replaced. `survivor` has just been seen to work.
    pub fn end_outage(&self, survivor: &mut Link) {
        let ended = std::mem::take(&mut *self.era.lock());
        ended.cancel();
        survivor.era = self.era();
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
        join_all(spare.into_iter().map(|(link, _)| link.close())).await;
    }

    /// Refuses further requests, and hands over the idle connections.
    pub fn close(&self) -> Vec<Link> {
        self.slots.close();
        self.idle.lock().drain(..).map(|(link, _)| link).collect()
    }

    async fn reuse(&self) -> Option<Link> {
        let take = || self.idle.lock().pop().map(|(link, _)| link);
        let wait = async {
            loop {
                let returned = self.returned.notified();
                let is_alone = self.size - self.slots.available_permits() == 1;
                match take() {
                    None if !is_alone => returned.await,
                    link => return link,
                }
            }
        };
        timeout(BRIEF_WAIT, wait).await.unwrap_or_else(|_| take())
    }

    async fn bounded<T>(
        &self,
        era: &CancellationToken,
        request: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let outlived = async {
            era.cancelled().await;
            sleep(LAST_CHANCE).await;
        };
        tokio::select! {
            biased;
            result = request => return result,
            () = outlived => {}
            () = sleep(self.request_timeout) => {}
        }
        Err(Failure::new(Fault::Link, "no answer came"))
    }
}

impl Link {
    /// The index of the host that it leads to.
    pub fn host(&self) -> usize {
        self.host
    }

    pub async fn close(self) {
        self.connection.close().await;
    }
}

impl Lease<'_> {
    /// Marks a lease that may queue for the revision row. See [`Pool::await_write`].
    pub fn for_write(mut self) -> Self {
        if !self.link.is_borrowed {
            let ended = self.pool.write.lock().insert(CancellationToken::new()).clone();
            self.write = Some(ended.drop_guard());
        }
        self
    }

    /// Gives back a connection that has no answer outstanding and no transaction open.
    pub async fn release(self) {
        let Self { link, pool, _slot, write: _write } = self;
        if link.is_borrowed {
            return link.close().await;
        }
        let mut idle = pool.idle.lock();
        if !link.era.is_cancelled() && !pool.slots.is_closed() {
            idle.push((link, Instant::now()));
            pool.returned.notify_one();
        }
    }
}
