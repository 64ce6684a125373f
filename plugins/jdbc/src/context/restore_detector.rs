//! What a session remembers so that it can tell a restored database from an ordinary expiry.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// What the last session of this process has seen of each store, and when. The tables may go missing
/// while a client is between two sessions, and then its next session needs to know this.
static LAST_SEEN: Mutex<BTreeMap<String, (Observations, Instant)>> = Mutex::new(BTreeMap::new());

/// Detects that the database was emptied or restored while the client was running.
pub(crate) struct RestoreDetector {
    /// A text that identifies the servers, the database and the tables.
    store: String,
    /// The revision of the session's last commit.
    revision: AtomicI64,
    pub state: Mutex<Observations>,
}

#[derive(Default, Clone, Copy)]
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
    pub fn new(store: String) -> Self {
        Self { store, revision: AtomicI64::new(0), state: Mutex::default() }
    }

    /// Keeps the observations for a later session, which can [`load`](Self::load) them.
    pub fn save(&self) {
        let state = *self.state.lock();
        LAST_SEEN.lock().insert(self.store.clone(), (state, Instant::now()));
    }

    /// Continues from what an earlier session has saved. If that was more than `longest_gap` ago, the
    /// wait restarts.
    pub fn load(&self, longest_gap: Duration) {
        let Some((state, saved)) = LAST_SEEN.lock().get(&self.store).copied() else { return };
        *self.state.lock() = state;
        if saved.elapsed() > longest_gap {
            self.restart_wait();
        }
    }

    pub fn note_commit(&self, revision: i64) {
        self.revision.fetch_max(revision, Ordering::Relaxed);
    }

    pub fn note_others_timeout(&self, timeout: Duration) {
        self.state.lock().others_timeout = timeout;
    }

    pub fn note_heartbeat(&self, host: usize) {
        let mut state = self.state.lock();
        *state = Observations { host, others_timeout: state.others_timeout, ..Default::default() };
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
