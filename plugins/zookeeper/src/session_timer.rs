//! Ends a session when it is closed, or when its heartbeats have stopped.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rollkeep_api::{ErrorKind, Result};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{cleanup_queue::CleanupQueue, connection::ClusterConnection, directory_cleanup};

/// The longest that removing empty directories may delay the end of a session.
const LONGEST_CLEANUP: Duration = Duration::from_secs(2);

/// The time by which the next heartbeat must begin. It is `None` once that time was missed.
pub(crate) type Deadline = Mutex<Option<Instant>>;

/// Runs the directory cleanup, and ends the session when no heartbeat has begun for a whole session
/// timeout. Otherwise the driver's own pings would keep the keys of a stuck client alive.
pub(crate) async fn run(
    cluster: Arc<ClusterConnection>,
    cleanup: Arc<CleanupQueue>,
    deadline: Arc<Deadline>,
    close_timeout: Duration,
) {
    tokio::select! {
        () = directory_cleanup::run(&cluster, &cleanup) => {}
        () = overdue(&deadline) => {}
    }
    let _ = timeout(close_timeout, end(&cluster, &cleanup)).await;
}

async fn overdue(deadline: &Deadline) {
    loop {
        let due = {
            let mut deadline = deadline.lock();
            deadline.take_if(|due| *due <= Instant::now());
            *deadline
        };
        let Some(due) = due else { return };
        sleep_until(due).await;
    }
}

pub(crate) async fn end(cluster: &ClusterConnection, cleanup: &CleanupQueue) -> Result<()> {
    let closing = cluster.close_on_drop();
    let connection = match cluster.connection().await {
        Err(error) if error.kind() == ErrorKind::SessionExpired => return Ok(()),
        connection => connection?,
    };
    let allowance = LONGEST_CLEANUP.min(connection.client.session_timeout() / 5);
    let cleaned =
        timeout(allowance, directory_cleanup::clean_up_on_close(&connection, cleanup)).await;
    let ended = connection.end_session();
    drop((closing, connection));
    if let Ok(Err(error)) = cleaned {
        tracing::debug!(%error, "empty directories were left for later");
    }
    ended.await
}
