//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(20);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Pauses that double, with jitter so that clients do not return in step.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    pub(crate) fn up_to(longest: Duration) -> Self {
        // The jitter adds up to as much again.
        let builder =
            ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(longest / 2);
        Self(builder.with_jitter().without_max_times().build())
    }

    pub(crate) fn next(&mut self) -> Duration {
        self.0.next().unwrap_or(LONGEST_PAUSE)
    }
}
