//! The span of time in which the client may rely on its session.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::clock::Moment;

/// tokio's timers stop during a suspend, so a wait looks at the clock at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// A lease lasts until its deadline, which heartbeats extend, or until it is ended. A lease that
/// has run out is never extended again. If the store has kept the session, the client makes a new
/// lease.
#[derive(Debug, Clone)]
pub(crate) struct Lease {
    deadline: Arc<Mutex<Moment>>,
    ended: CancellationToken,
}

impl Lease {
    pub(crate) fn until(deadline: Moment) -> Self {
        Self { deadline: Arc::new(Mutex::new(deadline)), ended: CancellationToken::new() }
    }

    /// A lease that ends with this one, and can also be ended alone.
    pub(crate) fn child(&self) -> Self {
        Self { deadline: self.deadline.clone(), ended: self.ended.child_token() }
    }

    /// Moves the deadline, unless the lease has lapsed. Returns whether it did.
    pub(crate) fn extend(&self, new_deadline: Moment) -> bool {
        let mut deadline = self.deadline.lock();
        let is_live = !self.ended.is_cancelled() && !deadline.remaining().is_zero();
        if is_live {
            *deadline = new_deadline;
        }
        is_live
    }

    pub(crate) fn remaining(&self) -> Duration {
        if self.ended.is_cancelled() { Duration::ZERO } else { self.deadline.lock().remaining() }
    }

    /// Checks the clock, so it is correct even straight after the process was paused.
    pub(crate) fn is_live(&self) -> bool {
        !self.remaining().is_zero()
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
    }

    /// Whether [`Self::ended`] has completed.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Completes once the lease was ended, or [`Self::lapsed`] saw the deadline pass.
    pub(crate) async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Completes when the deadline passes or the lease is ended. It depends on no other task.
    pub(crate) async fn lapsed(&self) {
        while self.is_live() {
            let delay = self.remaining().min(LONGEST_SLEEP);
            let _ = tokio::time::timeout(delay, self.ended()).await;
        }
        self.end();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_late_heartbeat_does_not_revive_a_lease() {
        let in_a_second = || Moment::now().plus(Duration::from_secs(1));
        let lease = Lease::until(in_a_second());
        let held = lease.child();
        tokio::time::advance(Duration::from_millis(900)).await;
        assert!(lease.extend(in_a_second()));
        tokio::time::advance(Duration::from_millis(900)).await;
        assert!(held.is_live());
        tokio::time::advance(Duration::from_millis(100)).await;
        assert!(!lease.extend(in_a_second()));
        assert!(!held.is_live());
    }
}
