//! Timers for code that the application polls, which may be outside any tokio runtime.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::{lease::Lease, manager::SessionManager};

impl SessionManager {
    /// Waits until the time is over or the client has ended.
    pub(crate) async fn sleep(&self, duration: Duration) {
        self.await_timer(async { sleep(duration).await }).await;
    }

    /// Waits until the deadline has passed or the client has ended.
    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        self.await_timer(async { sleep_until(deadline).await }).await;
    }

    /// Like [`Lease::lapsed`], which needs a runtime.
    pub(crate) fn await_lapse(&self, lease: Lease) -> impl Future<Output = ()> + Send + use<> {
        let runtime = self.runtime.clone();
        async move {
            // Without a timer of the caller's, it waits for the connector to end the lease.
            if lease.is_live() && !runtime.uses_callers_runtime() {
                lease.ended().await;
            }
            lease.lapsed().await;
        }
    }

    /// `timer` must create its tokio timer only when it is first polled.
    async fn await_timer(&self, timer: impl Future<Output = ()>) {
        let wait = async {
            tokio::select! {
                biased;
                // Yields, so that a loop around this call cannot keep its thread for ever.
                _ = self.await_closed() => tokio::task::yield_now().await,
                () = timer => {}
            }
        };
        self.runtime.poll_in_context(wait).await;
    }
}
