//! A doorbell, since MySQL has no notifications.
//!
//! A listener takes a named lock, and then checks the log's end and sleeps in one statement, by
//! waiting for its [`Anchor`]. A writer ends that sleep with `KILL QUERY`, which an account may do
//! to its own connections. A ring between two statements is not needed: the next sees the commit.

use std::time::Duration;

use rollkeep_api::async_trait;
use rollkeep_jdbc::{Connection, Failure, Fault, Listener, Wire};
use sqlx::{
    AssertSqlSafe, ConnectOptions, MySqlConnection, Row,
    mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow},
};
use tokio::time::{Instant, timeout};

use crate::{
    connection,
    dialect::session_setup,
    doorbell::{Anchor, PLACES, lock_name},
    wire::MySqlWire,
};

/// A sleeper holds up `LOCK TABLES` and DDL on the revision row's table for this long.
const SLEEP: Duration = Duration::from_secs(2);
/// How long an answer may take before the link is thought dead.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// After this many commits in a row that nobody rang for, polling is quicker.
const MOST_MISSES: u32 = 3;
const QUERY_INTERRUPTED: u16 = 1317;

/// Takes the first free place; `None` if there is none.
pub(crate) async fn start(
    options: MySqlConnectOptions,
    anchor: &Anchor,
    prefix: &str,
) -> Result<Option<Box<dyn Listener>>, Failure> {
    let options = options.disable_statement_logging();
    let mut connection = in_time(options.connect()).await?.map_err(MySqlWire::failure)?;
    let take = |place| format!("WHEN GET_LOCK({}, 0) THEN {place}", lock_name(prefix, place));
    let places: Vec<String> = (0..PLACES).map(take).collect();
    let mut script = session_setup();
    script.push(format!("SELECT CASE {} ELSE {PLACES} END", places.join(" ")));
    // Once the place is taken, a ring may interrupt this statement too.
    let Some(row) = ask(&mut connection, script.join(";")).await? else { return Err(lost()) };
    let place = usize::try_from(number(&row, 0)?).unwrap_or(PLACES);
    let (lock, meta) = (lock_name(prefix, place), format!("{prefix}meta"));
    let sleeper = Sleeper {
        connection,
        options,
        anchor: anchor.clone(),
        holder: None,
        lock,
        meta,
        position: -1,
        misses: 0,
    };
    Ok((place < PLACES).then(|| Box::new(sleeper) as _))
}

struct Sleeper {
    connection: MySqlConnection,
    options: MySqlConnectOptions,
    anchor: Anchor,
    /// A connection that only holds the anchor, once the one that did has closed.
    holder: Option<Box<dyn Connection>>,
    lock: String,
    meta: String,
    /// The end of the log at the last hint.
    position: i64,
    misses: u32,
}

impl Sleeper {
    /// The anchor was free, so the sleeper got it instead of waiting.
    async fn hand_anchor_on(&mut self) -> Result<(), Failure> {
        let release = format!("SELECT RELEASE_LOCK({})", self.anchor.name());
        while ask(&mut self.connection, release.clone()).await?.is_none() {}
        self.holder = Some(in_time(connection::open(self.options.clone(), &self.anchor)).await??);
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
                self.anchor.name(),
                self.position,
                SLEEP.as_secs(),
                self.meta
            );
            let started = Instant::now();
            let Some(row) = ask(&mut self.connection, query).await? else {
                slept_through = false;
                continue;
            };
            let (position, has_place) = (number(&row, 0)?, number(&row, 1)? == 1);
            if !has_place {
                // A proxy has moved the client to another connection.
                return Ok(None);
            }
            if number(&row, 2)? == 1 {
                self.hand_anchor_on().await?;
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
async fn ask(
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
    timeout(ANSWER_TIMEOUT, request).await.map_err(|_| lost())
}

fn number(row: &MySqlRow, column: usize) -> Result<i64, Failure> {
    row.try_get_unchecked(column).map_err(MySqlWire::failure)
}

fn lost() -> Failure {
    Failure::new(Fault::Link, "no answer came")
}
