//! Time that also runs while the machine is suspended.

use std::time::Duration;

use tokio::time::Instant;

/// A point in time on two monotonic clocks: tokio's, which tests can pause and advance, and the
/// platform's, which keeps running while the machine is suspended. It counts as passed when either
/// clock has passed it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    runtime: Instant,
    since_boot: Duration,
}

impl Moment {
    pub(crate) fn now() -> Self {
        Self { runtime: Instant::now(), since_boot: since_boot() }
    }

    pub(crate) fn plus(self, duration: Duration) -> Self {
        Self { runtime: self.runtime + duration, since_boot: self.since_boot + duration }
    }

    pub(crate) fn elapsed(self) -> Duration {
        self.runtime.elapsed().max(since_boot().saturating_sub(self.since_boot))
    }

    /// The time left until this moment; zero once it has passed.
    pub(crate) fn remaining(self) -> Duration {
        let runtime = self.runtime.saturating_duration_since(Instant::now());
        runtime.min(self.since_boot.saturating_sub(since_boot()))
    }
}

#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
fn since_boot() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(not(target_vendor = "apple"))]
    let time = clock_gettime(ClockId::Boottime);
    // Apple's CLOCK_MONOTONIC counts sleep, unlike the clock behind `Instant` there.
    #[cfg(target_vendor = "apple")]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::try_from(time).unwrap_or_default()
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn since_boot() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}
