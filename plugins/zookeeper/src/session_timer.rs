//! The end of a session: when it is closed, or when its heartbeats have stopped.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rollkeep_api::{ErrorKind, Result};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{cleanup_queue::Chores, connection::Link, directory_cleanup};

/// How long empty directories may delay the end of a session.
const LONGEST_TIDYING: Duration = Duration::from_secs(2);

/// When the next heartbeat must have begun; `None` once it has not.
pub(crate) type Deadline = Mutex<Option<Instant>>;

/// Runs the janitor, and ends the session when heartbeats have stopped for its whole timeout. The
/// driver's own pings would keep the keys of a client that is stuck.
pub(crate) async fn keep(
    link: Arc<Link>,
    chores: Arc<Chores>,
    deadline: Arc<Deadline>,
    patience: Duration,
) {
    tokio::select! {
        () = directory_cleanup::run(&link, &chores) => {}
        () = overdue(&deadline) => {}
    }
    let _ = timeout(patience, end(&link, &chores)).await;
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

pub(crate) async fn end(link: &Link, chores: &Chores) -> Result<()> {
    let closing = link.close_on_drop();
    let line = match link.line().await {
        Err(error) if error.kind() == ErrorKind::SessionExpired => return Ok(()),
        line => line?,
    };
    let allowance = LONGEST_TIDYING.min(line.client.session_timeout() / 5);
    let tidied = timeout(allowance, directory_cleanup::leave(&line, chores)).await;
    let ended = line.end_session();
    drop((closing, line));
    if let Ok(Err(error)) = tidied {
        tracing::debug!(%error, "empty directories were left for later");
    }
    ended.await
}
