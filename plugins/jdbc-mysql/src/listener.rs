//! The listening side of the doorbell, which replaces notifications on MySQL.
//!
//! A listener takes the named lock of a slot. Then one statement reads the end of the log and, if
//! it has not moved, sleeps by waiting for the session's
//! [`SleepLock`](crate::doorbell::SleepLock). A writer ends that sleep
//! with `KILL QUERY`, which an account may do to its own connections. A ring that is missed between
//! two statements does no harm, because the next statement sees the commit.

use std::time::Duration;

use rollkeep_api::async_trait;
use rollkeep_jdbc::{Connection, Failure, Fault, HintSource, Listener, Wire};
use sqlx::{
    AssertSqlSafe, ConnectOptions, MySqlConnection, Row,
    mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow},
};
use tokio::time::{Instant, timeout};

use crate::{
    connection::{self, ConnectionSetup},
    dialect::session_setup,
    doorbell::{SLOTS, lock_name},
    wire::MySqlWire,
};

/// How long one statement sleeps. It delays `LOCK TABLES` and DDL on the revision row's table for
/// this long.
const SLEEP: Duration = Duration::from_secs(2);
/// How long a statement may take before the connection is considered dead.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// After this many commits in a row without a ring, the reader polls instead, which is then faster.
const MOST_MISSES: u32 = 3;
const QUERY_INTERRUPTED: u16 = 1317;

/// Takes the first free slot. Returns `None` if there is none.
pub(crate) async fn start(
    options: MySqlConnectOptions,
    setup: &ConnectionSetup,
    prefix: &str,
) -> Result<Option<HintSource>, Failure> {
    let options = options.disable_statement_logging();
    let mut connection = in_time(options.connect()).await?.map_err(MySqlWire::failure)?;
    let take = |slot| format!("WHEN GET_LOCK({}, 0) THEN {slot}", lock_name(prefix, slot));
    let slots: Vec<String> = (0..SLOTS).map(take).collect();
    let mut script = session_setup();
    script.push(format!("SELECT CASE {} ELSE {SLOTS} END", slots.join(" ")));
    // Once the slot is taken, a ring may interrupt this statement too.
    let Some(row) = last_row(&mut connection, script.join(";")).await? else { return Err(lost()) };
    let slot = usize::try_from(number(&row, 0)?).unwrap_or(SLOTS);
    let (lock, meta) = (lock_name(prefix, slot), format!("{prefix}meta"));
    let sleeper = Sleeper {
        connection,
        options,
        setup: setup.clone(),
        holder: None,
        lock,
        meta,
        position: -1,
        misses: 0,
    };
    Ok((slot < SLOTS).then(|| HintSource::Listener(Box::new(sleeper))))
}

struct Sleeper {
    connection: MySqlConnection,
    options: MySqlConnectOptions,
    setup: ConnectionSetup,
    /// A connection whose only job is to hold the sleep lock, after the connection that held it has
    /// closed.
    holder: Option<Box<dyn Connection>>,
    lock: String,
    meta: String,
    /// The end of the log at the last hint.
    position: i64,
    misses: u32,
}

impl Sleeper {
    /// The sleep lock was free, so the listener acquired it instead of waiting. This releases it,
    /// and opens another connection to hold it.
    async fn move_lock_to_new_connection(&mut self) -> Result<(), Failure> {
        let release = format!("SELECT RELEASE_LOCK({})", self.setup.sleep_lock.name());
        while last_row(&mut self.connection, release.clone()).await?.is_none() {}
        self.holder = Some(in_time(connection::open(self.options.clone(), &self.setup)).await??);
        Ok(())
    }
}

#[async_trait]
impl Listener for Sleeper {
    async fn next(&mut self) -> Result<Option<String>, Failure> {
        let mut slept_through = false;
        loop {
            let query = format!(
                "SELECT log_position, IS_USED_LOCK({}) <=> CONNECTION_ID(), \
                   GET_LOCK({}, IF(log_position = {}, {}, 0)) <=> 1 \
                 FROM {} WHERE id = 1",
                self.lock,
                self.setup.sleep_lock.name(),
                self.position,
                SLEEP.as_secs(),
                self.meta
            );
            let started = Instant::now();
            let Some(row) = last_row(&mut self.connection, query).await? else {
                slept_through = false;
                continue;
            };
            let (position, has_slot) = (number(&row, 0)?, number(&row, 1)? == 1);
            if !has_slot {
                // A proxy has moved the client to another connection.
                return Ok(None);
            }
            if number(&row, 2)? == 1 {
                self.move_lock_to_new_connection().await?;
            }
            if std::mem::replace(&mut self.position, position) != position {
                self.misses = if slept_through { self.misses + 1 } else { 0 };
                return Ok((self.misses < MOST_MISSES).then(|| "*".to_owned()));
            }
            slept_through = started.elapsed() >= SLEEP;
        }
    }
}

/// A script's last row; `None` if a ring interrupted it.
async fn last_row(
    connection: &mut MySqlConnection,
    script: String,
) -> Result<Option<MySqlRow>, Failure> {
    let is_ring = |error: &MySqlDatabaseError| error.number() == QUERY_INTERRUPTED;
    match in_time(sqlx::raw_sql(AssertSqlSafe(script)).fetch_all(connection)).await? {
        Ok(mut rows) => rows.pop().map(Some).ok_or_else(lost),
        Err(sqlx::Error::Database(error)) if error.try_downcast_ref().is_some_and(is_ring) => {
            Ok(None)
        }
        Err(error) => Err(MySqlWire::failure(error)),
    }
}

async fn in_time<T>(request: impl Future<Output = T>) -> Result<T, Failure> {
    timeout(QUERY_TIMEOUT, request).await.map_err(|_| lost())
}

fn number(row: &MySqlRow, column: usize) -> Result<i64, Failure> {
    row.try_get_unchecked(column).map_err(MySqlWire::failure)
}

fn lost() -> Failure {
    Failure::new(Fault::ConnectionLost, "no answer came")
}
