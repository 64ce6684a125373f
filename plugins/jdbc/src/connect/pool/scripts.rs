//! Runs scripts on the pool's connections, with limits on how long they may wait.

use std::{sync::atomic::Ordering, time::Duration};

use rollkeep_api::async_trait;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{HostConnection, Pool, Role};
use crate::{
    connect::{
        database::Requests,
        dialer,
        failure::{Failure, Fault},
        rows::{StatementResult, exactly},
    },
    settings::Options,
};

/// How long a request on a connection from before an outage may continue after the outage has
/// ended.
const OLD_CONNECTION_GRACE: Duration = Duration::from_secs(2);
/// This is longer than any wait for a lock.
const SHORTEST_RESPONSE_TIMEOUT: Duration = Duration::from_secs(6);

/// Whether a script must run on the server that currently takes writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// It must. The script also asks whether the server is read-only, and fails if it is.
    Latest,
    /// Like `Latest`, for a script that writes. A read-only server normally refuses it without an
    /// extra query.
    Write,
    /// Like `Write`, for a script that also commits. See
    /// [`Connection::commit`](crate::Connection::commit).
    Commit,
    /// Any server may answer.
    Any,
}

/// A script gets as long as a heartbeat does.
pub(super) fn first_response_timeout(options: &Options) -> Duration {
    SHORTEST_RESPONSE_TIMEOUT.max(options.session_timeout / 3)
}

impl Pool {
    /// Runs a script that leaves no transaction open, on any connection. It waits for a locked
    /// table only for a limited time, because a heartbeat may need the connection.
    pub async fn query(
        &self,
        mut script: Vec<String>,
        freshness: Freshness,
    ) -> Result<Vec<StatementResult>, Failure> {
        let mut pooled = self.acquire().await?;
        let connection = &mut pooled.connection;
        // A connection that receives hints keeps its limit, and heartbeats use no borrowed one.
        let needs_limit = connection.role == Role::Requests && !self.needs_prelude(connection);
        let limit = self.lock_wait_limit().filter(|_| needs_limit);
        let added = usize::from(limit.is_some());
        script.splice(..0, limit);
        let mut results = self.query_on(connection, script, freshness).await?;
        pooled.release().await;
        Ok(results.split_off(added))
    }

    /// Runs a statement with no limit on lock waits, which saves a statement. It may use only the
    /// heartbeat table, because a lock on that would stop a heartbeat anyway.
    pub async fn query_without_limit(&self, query: String) -> Result<StatementResult, Failure> {
        let mut pooled = self.acquire().await?;
        let results = self.query_on(&mut pooled.connection, vec![query], Freshness::Any).await?;
        pooled.release().await;
        let [result] = exactly(results)?;
        Ok(result)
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
        let own_statements = script.len();
        if self.needs_prelude(connection) {
            let prelude = self.dialect.prelude.iter().map(|&statement| statement.to_owned());
            script.splice(..0, prelude.chain(self.lock_wait_limit()));
        }
        let added = script.len() - own_statements;
        let results =
            self.run_repeatable(connection, script, freshness).await.inspect_err(|failure| {
                self.always_needs_prelude.fetch_or(failure.fault == Fault::Busy, Ordering::Relaxed);
            })?;
        connection.has_succeeded = true;
        Ok(results.into_iter().skip(added).collect())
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
        let begins = script.first().map(String::as_str) == self.dialect.begin.first().copied();
        let rolls_back = script.last().is_some_and(|last| last == "ROLLBACK");
        connection.may_be_in_transaction |= begins;
        let read_only_query = self.dialer.read_only_query.filter(|_| must_check);
        script.extend(read_only_query.map(str::to_owned));
        let mut results = Vec::new();
        self.run(connection, script, freshness == Freshness::Commit, &mut results).await?;
        connection.may_be_in_transaction &= !rolls_back;
        let read_only_check =
            results.pop_if(|last| read_only_query.is_some() && !last.is_truncated);
        if read_only_check.as_ref().is_some_and(dialer::says_read_only) {
            drop(connection.take());
            self.discard_idle_since(Instant::now());
            return Err(dialer::read_only());
        }
        Ok(results)
    }

    /// Runs a script that ends with `COMMIT`. After an error from the server, `results` shows which
    /// statements completed.
    pub async fn commit(
        &self,
        connection: &mut HostConnection,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        connection.may_be_in_transaction = true;
        self.run(connection, script.to_vec(), true, results).await?;
        connection.may_be_in_transaction = false;
        Ok(())
    }

    /// The statement that limits lock waits for the rest of a transaction, if one is needed.
    pub fn lock_wait_limit(&self) -> Option<String> {
        self.dialect.limit_lock_waits.map(|statement| statement(self.options.lock_wait))
    }

    /// Runs a script unchanged, with a timeout.
    async fn run(
        &self,
        connection: &mut HostConnection,
        script: Vec<String>,
        commits: bool,
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        let (began, generation) = (Instant::now(), connection.generation.clone());
        connection.start(script, commits);
        let response = async {
            tokio::select! {
                biased;
                result = connection.finish(results) => result,
                () = self.response_is_overdue() => Err(no_answer()),
            }
        };
        let result = self.bounded(&generation, response).await;
        match result.as_ref().map_err(|failure| failure.fault) {
            Err(Fault::ReadOnly) => {
                self.dialer.pass_over(connection.host());
                self.discard_idle_since(Instant::now());
            }
            // What broke one connection has most likely broken those that have not answered since.
            // One is kept in case it has not.
            Err(Fault::ConnectionLost) => {
                drop(self.open.lock().remove_spare(began.elapsed()));
            }
            _ => {}
        }
        result
    }

    /// Completes when a script has long had no response although a heartbeat has one, so that its
    /// connection is probably dead. The next script gets twice as long, in case it was only slow.
    async fn response_is_overdue(&self) {
        let limit = *self.response_timeout.lock();
        sleep(limit).await;
        self.heartbeat_confirmed.notified().await;
        *self.response_timeout.lock() = limit.saturating_mul(2);
    }

    pub(super) async fn bounded<T>(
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
            result = request => result,
            () = outlived => Err(no_answer()),
            () = sleep(self.options.request_timeout) => Err(no_answer()),
        }
    }

    fn needs_prelude(&self, connection: &HostConnection) -> bool {
        !connection.role.receives_hints()
            && (!connection.has_succeeded || self.always_needs_prelude.load(Ordering::Relaxed))
    }
}

#[async_trait]
impl Requests for Pool {
    async fn run(&self, statement: String) -> Result<StatementResult, Failure> {
        self.query_without_limit(statement).await
    }
}

fn no_answer() -> Failure {
    Failure::new(Fault::ConnectionLost, "no answer came")
}
