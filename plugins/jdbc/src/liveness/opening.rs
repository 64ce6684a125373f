//! Tells a session that opens at the end of an outage from one that opens on a healthy database.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use rollkeep_api::{ErrorKind, Result};
use tokio::time::Instant;

/// Longer than a client waits between two attempts.
const MEMORY: Duration = Duration::from_secs(15);

/// When an attempt last failed, by its hosts. Each attempt makes a new session, so no session can
/// remember this.
static FAILED: Mutex<BTreeMap<Vec<String>, Instant>> = Mutex::new(BTreeMap::new());

/// One attempt to open a session. Dropping it unanswered counts as a failure.
pub(crate) struct Opening {
    hosts: Vec<String>,
    began: Instant,
    is_answered: bool,
}

impl Opening {
    pub fn begin(hosts: Vec<String>) -> Self {
        Self { hosts, began: Instant::now(), is_answered: false }
    }

    /// Notes how the attempt ended. Says whether it had to wait for the database: for longer than
    /// `patience`, or through earlier attempts.
    pub fn end<T>(mut self, result: &Result<T>, patience: Duration) -> bool {
        self.is_answered = !matches!(result, Err(error) if error.kind() == ErrorKind::Unavailable);
        let failed = FAILED.lock().get(&self.hosts).copied();
        self.began.elapsed() > patience || failed.is_some_and(|at| at.elapsed() < MEMORY)
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        let mut failed = FAILED.lock();
        failed.retain(|_, at| at.elapsed() < MEMORY);
        if !self.is_answered {
            failed.insert(std::mem::take(&mut self.hosts), Instant::now());
        }
    }
}
