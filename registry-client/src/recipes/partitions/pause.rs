//! How long the background tasks wait before they try again.

use std::time::Duration;

use rollkeep_api::{Error, ErrorKind};
use tokio::time::sleep;

use crate::recipes::retry::PAUSE_AFTER_OUTAGE;

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Logs a failed call and waits. The wait is short if a lost connection explains the error.
pub(super) async fn pause_after(error: &Error) {
    use ErrorKind::{Closed, Lost, OutcomeUnknown};
    if error.is_retryable() || matches!(error.kind(), OutcomeUnknown | Lost | Closed) {
        tracing::debug!(%error, "a request to manage partitions failed; trying again");
        sleep(PAUSE_AFTER_OUTAGE).await;
    } else {
        tracing::warn!(%error, "the store refused a request to manage partitions; trying again");
        sleep(PAUSE_AFTER_REFUSAL).await;
    }
}
