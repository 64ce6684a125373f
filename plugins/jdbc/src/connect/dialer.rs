//! Finds the host that takes writes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;

use crate::{
    connect::{
        connection::Connection,
        database::Database,
        failure::{Failure, Fault},
        rows::StatementResult,
    },
    settings::Options,
    sql::dialect::Dialect,
};

/// How long to wait for one host before also trying the next. A host that does not respond must not
/// use up a whole heartbeat interval.
const HEAD_START: Duration = Duration::from_millis(250);

pub(crate) struct Dialer {
    pub database: Arc<dyn Database>,
    /// The query that detects a server which the session must not use. See [`says_read_only`].
    pub read_only_query: Option<&'static str>,
    hosts: Vec<String>,
    /// The host that last took writes.
    writer: AtomicUsize,
}

impl Dialer {
    pub fn new(database: Arc<dyn Database>, dialect: &Dialect, options: &Options) -> Self {
        let hosts = database.hosts();
        let for_readers = dialect.may_be_stale.filter(|_| options.is_read_only);
        let read_only_query = for_readers.map(|query| query(hosts.len() > 1)).or(dialect.read_only);
        Self { database, read_only_query, hosts, writer: AtomicUsize::new(0) }
    }

    pub fn writer(&self) -> usize {
        self.writer.load(Ordering::Relaxed)
    }

    /// Tries this host first from now on.
    pub fn prefer(&self, host: usize) {
        self.writer.store(host, Ordering::Relaxed);
    }

    /// Moves a host that refused a write to the end of the order, because the read-only query may
    /// not detect that it refuses writes.
    pub fn pass_over(&self, host: usize) {
        let (next, order) = ((host + 1) % self.hosts.len(), Ordering::Relaxed);
        let _ = self.writer.compare_exchange(host, next, order, order);
    }

    /// A host that takes writes, and a new connection to it.
    pub async fn dial(&self) -> Result<(usize, Box<dyn Connection>), Failure> {
        let (first, count) = (self.writer(), self.hosts.len());
        let mut untried = (0..count).map(|offset| (first + offset) % count);
        let mut attempts = FuturesUnordered::new();
        let mut failures = Vec::new();
        loop {
            let attempt = |host| async move { (host, self.try_host(host).await) };
            attempts.extend(untried.next().map(attempt));
            match timeout(HEAD_START, attempts.next()).await {
                Ok(Some((host, Ok(connection)))) => {
                    self.prefer(host);
                    return Ok((host, connection));
                }
                Ok(Some((host, Err(failure)))) => failures.push(failure.at(&self.hosts[host])),
                Ok(None) => return Err(together(&failures)),
                Err(_) => {}
            }
        }
    }

    async fn try_host(&self, host: usize) -> Result<Box<dyn Connection>, Failure> {
        let mut connection = self.database.connect(host).await?;
        let mut results = Vec::new();
        if let Some(query) = self.read_only_query {
            connection.run(&[query.to_owned()], &mut results).await?;
        }
        if !results.iter().any(says_read_only) {
            return Ok(connection);
        }
        connection.close().await;
        Err(read_only())
    }
}

/// Interprets the result of the dialect's read-only query.
pub(crate) fn says_read_only(result: &StatementResult) -> bool {
    result.rows.iter().any(|row| row.text(0) != Some("off"))
}

pub(crate) fn read_only() -> Failure {
    Failure::new(Fault::ReadOnly, "the server takes no writes")
}

/// Combines the failures of all hosts. A permanent failure, such as a wrong password, decides the
/// kind, because it matters more than the other hosts being standbys.
fn together(failures: &[Failure]) -> Failure {
    let most_useful = failures.iter().min_by_key(|failure| failure.is_transient());
    let causes: Vec<String> = failures.iter().map(Failure::to_string).collect();
    Failure::new(
        most_useful.map_or(Fault::ConnectionLost, |failure| failure.fault),
        causes.join("; "),
    )
}
