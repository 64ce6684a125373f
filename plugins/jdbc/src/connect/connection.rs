//! One connection, on which scripts run.

use std::{
    error::Error as StdError,
    fmt, io,
    task::{Context, Poll},
    time::Duration,
};

use futures::{StreamExt, future::poll_fn};
use rollkeep_api::{Bytes, async_trait};
use sqlx::{
    AssertSqlSafe, Connection as _, Either, Executor, Row as _, error::DatabaseError,
    pool::PoolConnection,
};

use crate::connect::{
    failure::{Failure, Fault},
    login,
    rows::{Row, StatementResult},
};

/// A script's rows are truncated at this size, which limits the memory for a page of large values.
const MOST_RESULT_BYTES: usize = 16 << 20;
/// The longest wait for an orderly close of a connection.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// A connection to the database. Dropping it closes the socket, which rolls back an open
/// transaction.
#[async_trait]
pub trait Connection: Send {
    /// Runs statements in one round trip, and adds a result for each statement that completes.
    ///
    /// The connection is used again only if the script succeeded or the server refused a statement.
    /// After a [truncated](StatementResult::is_truncated) result, the next script first reads the rest.
    async fn run(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure>;

    /// Runs a script that commits as it ends, with or without `COMMIT`. It also fails if the server
    /// reports success for a commit that is not as durable as it should be.
    async fn commit(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        self.run(script, results).await
    }

    /// Polls for the next hint, on a connection that [listens](crate::HintSource::Connection).
    fn poll_hint(&mut self, _context: &mut Context<'_>) -> Poll<Result<String, Failure>> {
        Poll::Pending
    }

    /// Closes an idle connection, or returns it to the application's pool. It never hangs.
    async fn close(self: Box<Self>);
}

/// What differs between sqlx's drivers.
pub trait Wire: 'static {
    /// The driver.
    type Db: sqlx::Database;

    /// The login methods that the driver has, for an error message.
    const LOGIN_METHODS: &str = "";

    /// Statements that run just before `COMMIT`, to find out whether it waits for a standby.
    const STANDBY_PROBE: &[&str] = &[];

    /// Whether this row is from the [probe](Self::STANDBY_PROBE), and means that the commit waits
    /// for a standby. The rest of the response is then read through [`watch_commit`](Self::watch_commit).
    fn awaits_standby(_row: &<Self::Db as sqlx::Database>::Row) -> bool {
        false
    }

    /// Polls the driver once, and fails if it reads that the wait for a standby was cut short.
    fn watch_commit<T>(poll: impl FnOnce() -> T) -> Result<T, Failure> {
        Ok(poll())
    }

    /// A column's bytes, with a number in decimal.
    fn cell(
        row: &<Self::Db as sqlx::Database>::Row,
        column: usize,
    ) -> sqlx::Result<Option<Vec<u8>>>;

    /// How many rows a statement changed.
    fn changed(result: &<Self::Db as sqlx::Database>::QueryResult) -> u64;

    /// What one of the server's own errors means.
    fn fault(error: &dyn DatabaseError) -> Fault;

    /// Whether this error from `COMMIT` proves that nothing was committed.
    fn is_rollback(error: &dyn DatabaseError) -> bool;

    /// The login method that the driver lacks, if this protocol error of the driver says so.
    fn missing_login_method(_message: &str) -> Option<&str> {
        None
    }

    /// What any of the driver's errors means.
    fn failure(error: sqlx::Error) -> Failure {
        if let Some(cause) = login::lacking(&error, Self::missing_login_method, Self::LOGIN_METHODS)
        {
            return Failure::new(Fault::Denied, cause);
        }
        let is_rollback = error.as_database_error().is_some_and(Self::is_rollback);
        let (fault, cause): (_, Box<dyn StdError + Send + Sync>) = match error {
            sqlx::Error::Database(error) => (Self::fault(&*error), error.message().into()),
            // This is how rustls reports a certificate that either side refuses.
            sqlx::Error::Io(error) if error.kind() == io::ErrorKind::InvalidData => {
                (Fault::Denied, error.into())
            }
            sqlx::Error::Io(error) => (Fault::ConnectionLost, error.into()),
            sqlx::Error::Tls(_) => (Fault::Denied, error.into()),
            sqlx::Error::Configuration(_) | sqlx::Error::PoolClosed => {
                (Fault::Config, error.into())
            }
            sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. } => {
                (Fault::Other, error.into())
            }
            _ => (Fault::ConnectionLost, error.into()),
        };
        let mut failure = Failure::new(fault, cause);
        failure.is_rollback = is_rollback;
        failure
    }
}

/// A [`Connection`] through sqlx.
pub struct SqlxConnection<W: Wire>(Source<W::Db>);

enum Source<Db: sqlx::Database> {
    Own(Db::Connection),
    Borrowed(Borrowed<Db>),
}

/// A connection from an application's pool. Only [`Connection::close`] returns it to the pool,
/// because a dropped connection may be inside a transaction or may be dead.
struct Borrowed<Db: sqlx::Database> {
    connection: Option<PoolConnection<Db>>,
    restore: Vec<String>,
}

impl<Db: sqlx::Database> Drop for Borrowed<Db> {
    fn drop(&mut self) {
        drop(self.connection.take().map(PoolConnection::detach));
    }
}

impl<W: Wire> SqlxConnection<W> {
    /// Opens a connection of the registry's own.
    pub async fn open(
        options: <<W::Db as sqlx::Database>::Connection as sqlx::Connection>::Options,
    ) -> Result<Self, Failure> {
        // The driver would log statements, and they hold the values.
        let options = sqlx::ConnectOptions::disable_statement_logging(options);
        let connection = <W::Db as sqlx::Database>::Connection::connect_with(&options).await;
        Ok(Self(Source::Own(connection.map_err(W::failure)?)))
    }

    /// Borrows a connection from an application's pool. `restore` runs before it goes back.
    pub async fn borrow(pool: &sqlx::Pool<W::Db>, restore: Vec<String>) -> Result<Self, Failure> {
        let connection = Some(pool.acquire().await.map_err(W::failure)?);
        Ok(Self(Source::Borrowed(Borrowed { connection, restore })))
    }
}

impl<W: Wire> SqlxConnection<W> {
    fn driver(&mut self) -> Result<&mut <W::Db as sqlx::Database>::Connection, Failure> {
        let connection = match &mut self.0 {
            Source::Own(connection) => Some(connection),
            Source::Borrowed(borrowed) => borrowed.connection.as_deref_mut(),
        };
        connection.ok_or_else(|| W::failure(sqlx::Error::PoolClosed))
    }
}

#[async_trait]
impl<W: Wire> Connection for SqlxConnection<W>
where
    for<'c> &'c mut <W::Db as sqlx::Database>::Connection: Executor<'c, Database = W::Db>,
{
    async fn run(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        run_script::<W>(self.driver()?, script, false, results).await
    }

    async fn commit(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        run_script::<W>(self.driver()?, script, true, results).await
    }

    async fn close(mut self: Box<Self>) {
        let close = async {
            if let Source::Borrowed(borrowed) = &mut self.0 {
                let restore = std::mem::take(&mut borrowed.restore);
                if !restore.is_empty() && self.run(&restore, &mut Vec::new()).await.is_err() {
                    return;
                }
            }
            match self.0 {
                Source::Own(connection) => drop(connection.close().await),
                Source::Borrowed(mut borrowed) => drop(borrowed.connection.take()),
            }
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, close).await;
    }
}

/// Does the work of [`Connection::run`] on one of sqlx's executors, or that of
/// [`Connection::commit`] if `commits` is set.
pub async fn run_script<'c, W: Wire>(
    executor: impl Executor<'c, Database = W::Db> + 'c,
    script: &[String],
    commits: bool,
    results: &mut Vec<StatementResult>,
) -> Result<(), Failure> {
    let mut statements: Vec<&str> = script.iter().map(String::as_str).collect();
    // The probe's results arrive just before the last one. They are not added to `results`.
    let (all_results, mut probe_results_left) = (results.len() + script.len(), 0);
    if let Some(commit) = statements.pop_if(|last| commits && *last == "COMMIT") {
        statements.extend(W::STANDBY_PROBE.iter().copied().chain([commit]));
        probe_results_left = W::STANDBY_PROBE.len();
    }
    let mut steps = executor.fetch_many(sqlx::raw_sql(AssertSqlSafe(statements.join(";\n"))));
    let (mut rows, mut size, mut awaits_standby) = (Vec::new(), 0, false);
    loop {
        let next = poll_fn(|context| {
            let mut poll = || steps.poll_next_unpin(context);
            match if awaits_standby { W::watch_commit(poll) } else { Ok(poll()) } {
                Ok(step) => step.map(|step| step.transpose().map_err(mid_script::<W>)),
                Err(failure) => Poll::Ready(Err(failure)),
            }
        });
        let Some(step) = next.await? else { return Ok(()) };
        awaits_standby |= commits && step.as_ref().right().is_some_and(W::awaits_standby);
        if probe_results_left > 0 && results.len() + 1 == all_results {
            probe_results_left -= usize::from(step.is_left());
            continue;
        }
        let row = match step {
            Either::Left(result) => {
                let (rows, changed) = (std::mem::take(&mut rows), W::changed(&result));
                results.push(StatementResult { rows, changed, is_truncated: false });
                continue;
            }
            Either::Right(row) => row,
        };
        let cells = (0..row.len()).map(|column| Ok(W::cell(&row, column)?.map(Bytes::from)));
        let row = Row(cells.collect::<sqlx::Result<_>>().map_err(W::failure)?);
        size += row.0.iter().flatten().map(Bytes::len).sum::<usize>();
        rows.push(row);
        if size > MOST_RESULT_BYTES {
            results.push(StatementResult { rows, changed: 0, is_truncated: true });
            return Ok(());
        }
    }
}

/// Classifies an error that occurs after a script was sent. Only an error from the server itself
/// says what happened to the script. Every other error means a lost connection, including a TLS
/// error, which would mean a refusal while connecting.
fn mid_script<W: Wire>(error: sqlx::Error) -> Failure {
    match error {
        sqlx::Error::Database(_) => W::failure(error),
        _ => Failure::new(Fault::ConnectionLost, error),
    }
}

impl<W: Wire> fmt::Debug for SqlxConnection<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SqlxConnection")
    }
}
