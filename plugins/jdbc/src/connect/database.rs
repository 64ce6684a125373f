//! What each kind of database implements so that the engine can connect to it.

use std::fmt;

use rollkeep_api::async_trait;

use crate::connect::{connection::Connection, failure::Failure, rows::StatementResult};

/// One configured database.
#[async_trait]
pub trait Database: Send + Sync + 'static {
    /// The addresses to try, as they are named in errors. There is at least one.
    fn hosts(&self) -> Vec<String>;

    /// Opens a connection to the host with this index.
    async fn connect(&self, host: usize) -> Result<Box<dyn Connection>, Failure>;

    /// Whether the back end runs on an application's pool.
    fn has_pool(&self) -> bool {
        false
    }

    /// Borrows a connection for one request, if the back end runs on an application's pool.
    async fn borrow(&self) -> Result<Option<Box<dyn Connection>>, Failure> {
        Ok(None)
    }

    /// Returns the connection that this value keeps open for itself, so that the session can close
    /// it.
    fn take_own_connection(&self) -> Option<Box<dyn Connection>> {
        None
    }

    /// The quoted name of the tables' schema, if a new connection's default schema may be another.
    async fn schema(&self) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    /// Opens a source of the hints about tables with this prefix. `None` if they do not arrive.
    async fn listen(
        &self,
        _host: usize,
        _prefix: &str,
        _requests: &dyn Requests,
    ) -> Result<Option<HintSource>, Failure> {
        Ok(None)
    }
}

/// Runs a statement on one of a session's ordinary connections.
#[async_trait]
pub trait Requests: Sync {
    /// Returns the statement's result.
    async fn run(&self, statement: String) -> Result<StatementResult, Failure>;
}

/// Where hints come from.
pub enum HintSource {
    /// The receiving end of a dialect's `doorbell`, which every commit rings.
    Listener(Box<dyn Listener>),
    /// A connection that receives what a dialect's `announce` sends, and can run scripts too. Its
    /// isolation level is read committed, and its lock waits are limited.
    Connection {
        /// It does not listen until it has run a script from [`follow`](crate::Notifications::follow).
        connection: Box<dyn Connection>,
        /// Whether heartbeats and requests may use it.
        serves_requests: bool,
    },
}

impl fmt::Debug for HintSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HintSource")
    }
}

/// Waits for hints on a connection of its own.
#[async_trait]
pub trait Listener: Send {
    /// Waits for the next hint; `None` once it is clear that they do not arrive. After a failure,
    /// hints may have been missed.
    async fn next(&mut self) -> Result<Option<String>, Failure>;
}
