//! What each kind of database implements so that the engine can connect to it.

use rollkeep_api::async_trait;

use crate::connect::{connection::Connection, failure::Failure};

/// One configured database.
#[async_trait]
pub trait Database: Send + Sync + 'static {
    /// The addresses to try, as they are named in errors. There is at least one.
    fn hosts(&self) -> Vec<String>;

    /// Opens a connection to the host with this index.
    async fn connect(&self, host: usize) -> Result<Box<dyn Connection>, Failure>;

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

    /// Starts to listen for the hints about tables with this prefix. `None` if they do not arrive.
    async fn listen(
        &self,
        _host: usize,
        _prefix: &str,
    ) -> Result<Option<Box<dyn Listener>>, Failure> {
        Ok(None)
    }
}

/// The receiving end of a dialect's `announce` or `doorbell`.
#[async_trait]
pub trait Listener: Send {
    /// Waits for the next hint; `None` once it is clear that they do not arrive. After a failure,
    /// hints may have been missed.
    async fn next(&mut self) -> Result<Option<String>, Failure>;
}
