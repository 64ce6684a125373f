//! What the background tasks that expire sessions and trim the log have in common.

use std::time::Duration;

use rollkeep_api::{Error, ErrorKind};

/// How long a chore waits for the connection of a write: longer than a write waits for the
/// revision row, which ending a session needs too.
pub(crate) const WRITE_WAIT: Duration = Duration::from_secs(6);

/// Warns of the first failure that will not pass by itself.
pub(crate) fn report(chore: &str, error: &Error, has_warned: &mut bool) {
    let passes = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown);
    if passes || std::mem::replace(has_warned, true) {
        tracing::debug!(%error, "{chore} failed");
    } else {
        tracing::warn!(%error, "{chore} failed");
    }
}
