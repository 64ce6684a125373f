//! Repeats a call through an outage of any length.

use std::time::Duration;

use rollkeep_api::{ErrorKind, Result};

use crate::Client;

const PAUSE_AFTER_OUTAGE: Duration = Duration::from_millis(50);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// Repeats a call until the store answers it. Returns `None` once the client has ended.
pub(super) async fn retry_until_available<T, F>(
    client: &Client,
    call: impl Fn() -> F,
) -> Result<Option<T>>
where
    F: Future<Output = Result<T>>,
{
    loop {
        match call().await {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(None),
            Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
            Err(_) => client.sleep(PAUSE_AFTER_OUTAGE).await,
        }
    }
}

/// For background work: repeats a call until it succeeds or the client ends, and logs refusals.
pub(super) async fn retry_until_done<F: Future<Output = Result<()>>>(
    client: &Client,
    call: impl Fn() -> F,
) {
    while let Err(error) = retry_until_available(client, &call).await {
        tracing::warn!(%error, "the store refused a request; trying again");
        client.sleep(PAUSE_AFTER_REFUSAL).await;
    }
}
