//! One connection to a file, and taking turns at its write lock.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rollkeep_api::async_trait;
use rollkeep_jdbc::{Connection, Failure, Fault, SqlxConnection, StatementResult};
use sqlx::sqlite::SqliteConnectOptions;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    dialect::{BEGIN, COMMIT},
    files::Files,
    wire::SqliteWire,
};

/// How long a script waits for the write lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// The write lock has no queue. So a session that has written continuously for `TURN` pauses for
/// `REST`, to let other processes write.
const TURN: Duration = Duration::from_millis(40);
const REST: Duration = Duration::from_millis(3);
/// How long a closing connection tries to save the log of files that were removed.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_millis(400);

/// The first read opens the side files, and makes them for a new database.
const FIRST_READ: &str = "SELECT 1 FROM sqlite_schema LIMIT 1";
/// This changes the file, so a read-only session leaves it out.
const USE_WAL: &str = "PRAGMA journal_mode = WAL";
const SET_UP: [&str; 3] = [
    "PRAGMA synchronous = FULL",
    // A long reader makes the log grow. This is twice the size at which SQLite starts it again.
    "PRAGMA journal_size_limit = 8388608",
    FIRST_READ,
];

/// When a session's run of back-to-back transactions began, and when the last one ended.
#[derive(Default)]
pub(crate) struct Turn(Mutex<Option<(Instant, Instant)>>);

impl Turn {
    fn is_over(&self) -> bool {
        let mut run = self.0.lock();
        let ended = run.take_if(|(began, last)| last.elapsed() > REST || began.elapsed() > TURN);
        ended.is_some_and(|(_, last)| last.elapsed() <= REST)
    }

    fn extend(&self) {
        let now = Instant::now();
        self.0.lock().get_or_insert((now, now)).1 = now;
    }
}

/// A read-only connection that stays open until all of a session's other connections have closed.
///
/// The last connection to close copies its log into the database, and then deletes the file with
/// the log's name. If the side files were replaced, that would undo another process's writes. A
/// read-only connection does neither, because it cannot lock the database.
pub(crate) type LastToClose = Arc<Mutex<Option<FileConnection>>>;

/// What a connection may do to the database file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenMode {
    Read,
    Write,
    /// Write to it, and create it if it is missing.
    Create,
}

/// A connection that waits for the write lock, and writes to no file that was removed.
pub(crate) struct FileConnection {
    inner: SqlxConnection<SqliteWire>,
    files: Arc<Files>,
    turn: Arc<Turn>,
    /// Whether the last script began a transaction, which the next one ends.
    is_writing: bool,
}

impl FileConnection {
    /// Opens a connection that keeps `last` open for as long as it is open itself.
    pub async fn open(
        files: Arc<Files>,
        turn: Arc<Turn>,
        mode: OpenMode,
        last: LastToClose,
    ) -> Result<Self, Failure> {
        let options = SqliteConnectOptions::new()
            .create_if_missing(mode == OpenMode::Create)
            .read_only(mode == OpenMode::Read);
        let set_up: Vec<_> =
            (!files.only_reads).then_some(USE_WAL).into_iter().chain(SET_UP).collect();
        Self::open_with(options, &set_up, files, turn, Some(last)).await
    }

    pub async fn open_read_only(files: Arc<Files>) -> Result<Self, Failure> {
        let options = SqliteConnectOptions::new().read_only(true);
        Self::open_with(options, &[FIRST_READ], files, Arc::default(), None).await
    }

    async fn open_with(
        options: SqliteConnectOptions,
        set_up: &[&str],
        files: Arc<Files>,
        turn: Arc<Turn>,
        last: Option<LastToClose>,
    ) -> Result<Self, Failure> {
        files.check()?;
        // The driver closes a dropped connection later, on a thread of its own. SQLite drops a
        // collation only after it has closed the files, so this one keeps `held` alive until then.
        let held = (files.count_connection(), last);
        let holder = move |one: &str, other: &str| {
            let _held = &held;
            one.cmp(other)
        };
        let options = options
            .filename(&files.path)
            .collation("rollkeep_open", holder)
            // SQLite's own wait cannot be cancelled, and backs off until a busy writer starves it.
            .busy_timeout(Duration::ZERO);
        let inner = SqlxConnection::open(options).await?;
        let mut connection = Self { inner, files, turn, is_writing: false };
        for &statement in set_up {
            connection.run(&[statement.to_owned()], &mut Vec::new()).await?;
        }
        Ok(connection)
    }

    /// Whether the database was in WAL mode when this connection last read it.
    pub async fn has_side_files(&mut self) -> Result<bool, Failure> {
        let mut results = Vec::new();
        self.run(&["PRAGMA journal_mode".to_owned()], &mut results).await?;
        Ok(results.iter().flat_map(|it| &it.rows).any(|row| row.text(0) == Some("wal")))
    }

    /// Moves the whole log into the database, and empties it.
    async fn checkpoint(&mut self) {
        let script = ["PRAGMA wal_checkpoint(TRUNCATE)".to_owned()];
        while self.files.needs_checkpoint() {
            let mut results = Vec::new();
            let is_busy = match self.inner.run(&script, &mut results).await {
                Ok(()) => {
                    results.iter().flat_map(|it| &it.rows).any(|row| row.text(0) != Some("0"))
                }
                Err(failure) => failure.fault == Fault::Busy,
            };
            if !is_busy {
                return;
            }
            sleep(Duration::from_millis(fastrand::u64(1..=6))).await;
        }
    }
}

#[async_trait]
impl Connection for FileConnection {
    async fn run(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        let begins = script.first().is_some_and(|first| first == BEGIN);
        let stays_open = begins && script.last().is_some_and(|last| last != COMMIT);
        let only_reads =
            stays_open || script.iter().all(|statement| statement.starts_with("SELECT"));
        if begins && self.turn.is_over() {
            sleep(REST).await;
        }
        let deadline = Instant::now() + LOCK_TIMEOUT;
        let result = loop {
            // Looking at the files would slow reads down. They rely on the next heartbeat,
            // except in a read-only session, whose heartbeat is a read too.
            if only_reads && !self.files.only_reads {
                self.files.last_check()
            } else {
                self.files.check()
            }?;
            match self.inner.run(script, results).await {
                Err(Failure { fault: Fault::Busy, .. })
                    if results.is_empty() && Instant::now() < deadline => {}
                result => break result,
            }
            // A script outside a transaction may be a heartbeat, so it retries more often.
            let pause = if begins { fastrand::u64(1..=6) } else { 1 };
            sleep(Duration::from_millis(pause)).await;
        };
        let was_writing = std::mem::replace(&mut self.is_writing, stays_open);
        if was_writing || (begins && !stays_open) {
            self.turn.extend();
        }
        // A write counts only if the files that it went to are still in place.
        if only_reads { result } else { self.files.check().and(result) }
    }

    async fn close(mut self: Box<Self>) {
        if self.files.check().is_err() {
            let _ = timeout(CHECKPOINT_TIMEOUT, self.checkpoint()).await;
        }
        Box::new(self.inner).close().await;
    }
}
