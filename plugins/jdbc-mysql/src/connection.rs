//! Opens one connection.

use rollkeep_jdbc::{Connection, Failure, SqlxConnection};
use sqlx::mysql::MySqlConnectOptions;

use crate::{dialect::session_setup, doorbell::SleepLock, wire::MySqlWire};

/// Opens a connection of the registry's own, and sets it up.
pub(crate) async fn open(
    options: MySqlConnectOptions,
    sleep_lock: &SleepLock,
) -> Result<Box<dyn Connection>, Failure> {
    let mut connection = SqlxConnection::<MySqlWire>::open(options).await?;
    let mut script = session_setup();
    script.extend(sleep_lock.statement());
    connection.run(&script, &mut Vec::new()).await?;
    Ok(Box::new(connection))
}
