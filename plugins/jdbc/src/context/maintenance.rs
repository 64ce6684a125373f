//! What the background tasks that expire sessions and trim the log have in common.

use std::time::Duration;

use rollkeep_api::{Error, ErrorKind};

/// How long a background task waits for a connection that is in use. It is longer than a
/// write waits for the revision row, because ending a session needs that row too.
pub(crate) const WRITE_WAIT: Duration = Duration::from_secs(6);

/// Logs a failure of a background task. The first failure that is not temporary is a warning.
pub(crate) fn report(task: &str, error: &Error, has_warned: &mut bool) {
    let passes = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown);
    if passes || std::mem::replace(has_warned, true) {
        tracing::debug!(%error, "{task} failed");
    } else {
        tracing::warn!(%error, "{task} failed");
    }
}
