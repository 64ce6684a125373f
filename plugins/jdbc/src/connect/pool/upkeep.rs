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
                self.save_abandoned().await;
            }
        };
        tokio::join!(shrink, save);
    }

    /// Returns the connection that was [abandoned](Self::abandon) to the pool, if that is possible.
    pub async fn save_abandoned(&self) {
        let Some(connection) = self.abandoned.lock().take() else { return };
        let mut saving = Saving { pool: self, role: connection.role, saved: None };
        saving.saved = self.make_usable(connection).await;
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
        // A new connection is quicker than reading a very large response to its end.
        if (std::mem::take(&mut connection.should_be_replaced) || connection.has_unread_rows)
            && let Ok(new) = self.dial().await
        {
            return Some(new);
        }
        if connection.has_unread_rows {
            let script = vec!["SELECT 1".to_owned()];
            self.run_repeatable(&mut connection, script, Freshness::Any).await.ok()?;
        }
        Some(connection)
    }
}
