//! What a session remembers so that it can tell a restored database from an ordinary expiry.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Detects that the database was emptied or restored while the session was open.
#[derive(Default)]
pub(crate) struct RestoreDetector {
    /// The revision of the session's last commit.
    revision: AtomicI64,
    pub state: Mutex<Observations>,
}

#[derive(Default)]
pub(crate) struct Observations {
    /// The host that confirmed the last heartbeat.
    pub host: usize,
    /// The timeout of the session with the latest deadline, as of the last expiry pass.
    pub others_timeout: Duration,
    /// Since when every heartbeat has found the database empty.
    pub empty_since: Option<Instant>,
    /// Whether the tables have been missing since the last confirmed heartbeat.
    pub were_missing: bool,
    has_warned: bool,
}

impl RestoreDetector {
    pub fn note_commit(&self, revision: i64) {
        self.revision.fetch_max(revision, Ordering::Relaxed);
    }

    pub fn note_others_timeout(&self, timeout: Duration) {
        self.state.lock().others_timeout = timeout;
    }

    pub fn note_heartbeat(&self, host: usize) {
        let mut state = self.state.lock();
        (state.host, state.empty_since, state.were_missing) = (host, None, false);
    }

    /// Restarts the wait before an empty database is set up, because it may not have stayed empty.
    pub fn restart_wait(&self) {
        self.state.lock().empty_since = None;
    }

    /// Warns once if the session's row is gone because the database was emptied or restored.
    /// `revision` is the one that the tables have now.
    pub fn warn_if_restored(&self, revision: i64) {
        let mut state = self.state.lock();
        let is_restored = state.were_missing || revision < self.revision.load(Ordering::Relaxed);
        if is_restored && !std::mem::replace(&mut state.has_warned, true) {
            tracing::warn!(
                "the database was emptied or restored, so versions and fencing tokens can repeat: \
                 run `rollkeep raise-revision` before locks are relied on again"
            );
        }
    }
}
