//! The pool's background work: closing spare connections, and saving one that a caller dropped.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Freshness, HostConnection, Pool, Role};

/// The longest time between two looks for spare connections.
const SHRINK_INTERVAL: Duration = Duration::from_secs(1);
/// How long the response to a dropped script may take, beyond its wait for a lock.
const RESPONSE_MARGIN: Duration = Duration::from_secs(1);

/// Counts a connection as in use until it is dropped, and then keeps `saved` as idle.
struct Saving<'a> {
    pool: &'a Pool,
    role: Role,
    saved: Option<HostConnection>,
}

impl Drop for Saving<'_> {
    fn drop(&mut self) {
        self.pool.end_use(self.role, self.saved.take());
    }
}

impl Pool {
    /// Runs for as long as the session does.
    pub async fn maintain(&self) {
        let shrink = async {
            loop {
                sleep(SHRINK_INTERVAL).await;
                self.close_spare(self.options.idle_timeout).await;
            }
        };
        let save = async {
            loop {
                self.was_abandoned.notified().await;
                let Some(connection) = self.abandoned.lock().take() else { continue };
                let mut saving = Saving { pool: self, role: connection.role, saved: None };
                saving.saved = self.make_usable(connection).await;
            }
        };
        tokio::join!(shrink, save);
    }

    /// Closes the connection that waits to be saved, because [`Self::maintain`] has ended.
    pub fn discard_abandoned(&self) {
        if let Some(connection) = self.abandoned.lock().take() {
            self.end_use(connection.role, None);
        }
    }

    /// Takes a connection whose caller failed or stopped waiting. It is closed unless it receives
    /// hints or no other is idle, because a full server might give its place to another client.
    pub(super) fn abandon(&self, connection: HostConnection) {
        let is_needed = connection.role.receives_hints() || self.open.lock().are_all_in_use();
        let mut abandoned = self.abandoned.lock();
        if is_needed && !connection.is_closed() && abandoned.is_none() && !self.slots.is_closed() {
            *abandoned = Some(connection);
            self.was_abandoned.notify_one();
        } else {
            self.end_use(connection.role, None);
        }
    }

    /// Reads the rest of a connection's response and ends its transaction.
    async fn make_usable(&self, mut connection: HostConnection) -> Option<HostConnection> {
        let (limit, mut results) = (self.options.lock_wait + RESPONSE_MARGIN, Vec::new());
        // If the script's error leaves the connection unusable, that has closed it.
        let _ = timeout(limit, connection.finish(&mut results)).await.ok()?;
        if connection.may_be_in_transaction {
            let script = self.dialect.end_transaction("ROLLBACK");
            let roll_back = self.run_repeatable(&mut connection, script, Freshness::Any);
            timeout(RESPONSE_MARGIN, roll_back).await.ok()?.ok()?;
        }
        if std::mem::take(&mut connection.should_be_replaced)
            && let Ok(new) = self.dial().await
        {
            connection.close().await;
            return Some(new);
        }
        Some(connection)
    }
}
