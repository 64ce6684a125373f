//! Whether this session's heartbeats are reaching the database, and for how long they have been.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The results of a session's recent heartbeats.
pub(crate) struct Contact {
    heartbeat_interval: Duration,
    state: Mutex<State>,
}

struct State {
    /// When the last heartbeat was confirmed.
    confirmed: Instant,
    /// Whether a heartbeat has failed, or was dropped, since then.
    is_broken: bool,
    /// When the last outage ended.
    recovered: Option<Instant>,
}

impl Contact {
    pub fn new(heartbeat_interval: Duration) -> Self {
        let state = State { confirmed: Instant::now(), is_broken: false, recovered: None };
        Self { heartbeat_interval, state: Mutex::new(state) }
    }

    /// For how long heartbeats have succeeded without a break. `None` if they may be failing now.
    pub fn unbroken_for(&self) -> Option<Duration> {
        let state = self.state.lock();
        let unbroken = state.recovered.map_or(Duration::MAX, |since| since.elapsed());
        (!self.has_lapsed(&state)).then_some(unbroken)
    }

    /// Notes that the session's row was inserted, which counts as its first heartbeat.
    pub fn note_opened(&self) {
        self.state.lock().confirmed = Instant::now();
    }

    /// Notes a confirmed heartbeat. Returns whether the one before it had failed.
    pub fn note_success(&self) -> bool {
        let mut state = self.state.lock();
        if self.has_lapsed(&state) {
            state.recovered = Some(Instant::now());
        }
        state.confirmed = Instant::now();
        std::mem::take(&mut state.is_broken)
    }

    /// Notes a heartbeat that failed or was dropped.
    pub fn note_failure(&self) {
        self.state.lock().is_broken = true;
    }

    /// Notes that the database could not be reached until now.
    pub fn note_recovery(&self) {
        self.state.lock().recovered = Some(Instant::now());
    }

    /// A long gap without a failed heartbeat counts too. It means that this process was paused,
    /// and the other clients may have been paused with it.
    fn has_lapsed(&self, state: &State) -> bool {
        state.is_broken || state.confirmed.elapsed() > 2 * self.heartbeat_interval
    }
}
