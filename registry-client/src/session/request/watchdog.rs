//! Notices that the client's runtime exists but does not run.
//!
//! A `current_thread` runtime runs only inside `block_on`. Outside of it, the client's tasks and
//! timers stand still, so a call from another runtime would never reach its deadline.

use std::{future::pending, sync::atomic::Ordering};

use rollkeep_api::{Error, ErrorKind};
use tokio::{runtime::Handle, time::sleep};

use crate::session::{manager::SessionManager, telemetry::GAUGE_INTERVAL};

/// The shortest standstill that is reported, in gauge intervals.
const FEWEST_MISSED: u32 = 3;

impl SessionManager {
    /// Completes once the client's tasks have not run for a `request-timeout`. It never completes on
    /// the client's own runtime, which is running if it polls this future, nor for a client with a
    /// thread of its own.
    pub(super) async fn runtime_stands_still(&self) -> Error {
        let is_another = |current: Handle| current.id() != self.runtime.handle.id();
        if self.runtime.has_own_thread || !Handle::try_current().is_ok_and(is_another) {
            return pending().await;
        }
        // Counts sleeps and not time, so that a pause of the whole process counts only once.
        let (mut seen, mut missed) = (self.gauge_refreshes.load(Ordering::Relaxed), 0);
        while missed < FEWEST_MISSED || GAUGE_INTERVAL * missed < self.options().request_timeout {
            sleep(GAUGE_INTERVAL).await;
            let earlier =
                std::mem::replace(&mut seen, self.gauge_refreshes.load(Ordering::Relaxed));
            missed = if seen == earlier { missed + 1 } else { 0 };
        }
        Error::new(
            ErrorKind::Unavailable,
            "the tokio runtime on which the client connected is not running",
        )
    }
}
