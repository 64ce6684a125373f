//! Opens one connection.

use std::time::Duration;

use rollkeep_api::{Result, Settings};
use rollkeep_jdbc::{Connection, Failure, SqlxConnection, settings};
use sqlx::mysql::MySqlConnectOptions;

use crate::{dialect::session_setup, doorbell::SleepLock, wire::MySqlWire};

/// What the connections of one session are set up with.
#[derive(Clone)]
pub(crate) struct ConnectionSetup {
    pub sleep_lock: SleepLock,
    lock_wait: Duration,
}

impl ConnectionSetup {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self { sleep_lock: SleepLock::new(settings), lock_wait: settings::lock_wait(settings)? })
    }
}

/// Opens a connection of the registry's own, and sets it up.
pub(crate) async fn open(
    options: MySqlConnectOptions,
    setup: &ConnectionSetup,
) -> Result<Box<dyn Connection>, Failure> {
    let mut connection = SqlxConnection::<MySqlWire>::open(options).await?;
    let mut script = session_setup();
    let seconds = setup.lock_wait.as_secs();
    script.push(format!(
        "SET SESSION lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}"
    ));
    script.extend(setup.sleep_lock.statement());
    connection.run(&script, &mut Vec::new()).await?;
    Ok(Box::new(connection))
}
