//! Waiting for a condition, with a deadline.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// How long something that should be prompt may take on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// Awaits what should be prompt. `what` names it in the failure.
pub async fn soon<F: IntoFuture>(what: &str, future: F) -> Result<F::Output> {
    timeout(TIMEOUT, future).await.with_context(|| format!("waiting for {what}"))
}

/// Asks again and again until `holds` says yes, which should be [`soon`].
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let wait = async {
        while !holds().await? {
            sleep(POLL).await;
        }
        Ok(())
    };
    soon(what, wait).await?
}
