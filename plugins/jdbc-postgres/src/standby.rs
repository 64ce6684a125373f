//! Notices a commit whose wait for a synchronous standby was cancelled.
//!
//! The server reports such a commit as a success, with a warning before it. No query tells an
//! ordinary account what the standbys have received, and the driver passes a warning on only as a
//! `tracing` event. So the driver reads the commit's answer under a subscriber that looks for that
//! event. This happens only on a server that has synchronous standbys.

use std::{cell::Cell, sync::LazyLock};

use rollkeep_jdbc::{Failure, Fault};
use tracing::{
    Dispatch, Event, Level, Metadata, Subscriber, dispatcher,
    level_filters::LevelFilter,
    span::{Attributes, Id, Record},
    subscriber::NoSubscriber,
};

/// Makes sure that warnings are sent, and returns the standbys that commits wait for. Every write
/// runs this, so it avoids `SELECT`, which the server would have to plan.
pub(crate) const PROBE: &[&str] =
    &["SET LOCAL client_min_messages = warning", "SHOW synchronous_standby_names"];

thread_local! {
    static HAS_WARNED: Cell<bool> = const { Cell::new(false) };
}

/// The second is never used. While only one subscriber exists, `tracing` asks the current thread's
/// default whether an event is wanted, and a "no" from outside [`watch`] would be kept for good.
static SUBSCRIBERS: LazyLock<[Dispatch; 2]> = LazyLock::new(|| {
    if dispatcher::get_default(Dispatch::is::<NoSubscriber>) {
        // This reaches a logger of the `log` crate, as the last event that does.
        tracing::warn!(
            "the database has synchronous standbys, so Rollkeep reads its warnings through a \
             tracing subscriber, and tracing stops passing events to the log crate: install a \
             tracing subscriber, or turn on tracing's feature log-always"
        );
    }
    [Dispatch::new(ServerWarnings), Dispatch::new(ServerWarnings)]
});

/// Calls `poll`, and fails if the driver reads a warning meanwhile. Any warning counts, because the
/// server's language decides its text.
pub(crate) fn watch<T>(poll: impl FnOnce() -> T) -> Result<T, Failure> {
    let polled = dispatcher::with_default(&SUBSCRIBERS[0], poll);
    if HAS_WARNED.take() {
        let cause = "the server warned during the commit, as it does when the wait for a \
                     synchronous standby is cancelled";
        return Err(Failure::new(Fault::Unreplicated, cause));
    }
    Ok(polled)
}

struct ServerWarnings;

impl Subscriber for ServerWarnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "sqlx::postgres::notice" && *metadata.level() <= Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        if self.enabled(event.metadata()) {
            HAS_WARNED.set(true);
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
