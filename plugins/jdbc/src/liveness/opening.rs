//! Detects whether a session opens at the end of an outage, or on a database that was healthy.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use rollkeep_api::{ErrorKind, Result};
use tokio::time::Instant;

/// How long a failed attempt is remembered. It is longer than a client waits between two attempts.
const MEMORY: Duration = Duration::from_secs(15);

/// When an attempt last failed, by its hosts. Each attempt makes a new session, so no session can
/// remember this.
static FAILED: Mutex<BTreeMap<Vec<String>, Instant>> = Mutex::new(BTreeMap::new());

/// One attempt to open a session. If it is dropped before the database has responded, it counts as
/// a failure.
pub(crate) struct OpenAttempt {
    hosts: Vec<String>,
    began: Instant,
    is_answered: bool,
}

impl OpenAttempt {
    pub fn begin(hosts: Vec<String>) -> Self {
        Self { hosts, began: Instant::now(), is_answered: false }
    }

    /// Records how the attempt ended. Returns whether the client had to wait for the database:
    /// either this attempt took longer than `slow_after`, or a recent attempt failed.
    pub fn end<T>(mut self, result: &Result<T>, slow_after: Duration) -> bool {
        self.is_answered = !matches!(result, Err(error) if error.kind() == ErrorKind::Unavailable);
        let failed = FAILED.lock().get(&self.hosts).copied();
        self.began.elapsed() > slow_after || failed.is_some_and(|at| at.elapsed() < MEMORY)
    }
}

impl Drop for OpenAttempt {
    fn drop(&mut self) {
        let mut failed = FAILED.lock();
        failed.retain(|_, at| at.elapsed() < MEMORY);
        if !self.is_answered {
            failed.insert(std::mem::take(&mut self.hosts), Instant::now());
        }
    }
}
