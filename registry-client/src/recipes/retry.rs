//! Repeats a call through an outage of any length.

use std::time::Duration;

use rollkeep_api::{ErrorKind, Result};

use crate::Client;

/// How long every recipe waits before it repeats a call that could not reach the store.
pub(super) const PAUSE_AFTER_OUTAGE: Duration = Duration::from_millis(50);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// Repeats a call for as long as it fails as `Unavailable` and `check` succeeds. If `check` fails,
/// this returns its error.
pub(super) async fn retry_while<T, F: Future<Output = Result<T>>>(
    client: &Client,
    check: impl Fn() -> Result<()>,
    call: impl Fn() -> F,
) -> Result<T> {
    loop {
        match call().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => check()?,
            result => return result,
        }
        client.sleep(PAUSE_AFTER_OUTAGE).await;
    }
}

/// Repeats a call until the store answers it. Returns `None` once the client has ended.
pub(super) async fn retry_until_available<T, F: Future<Output = Result<T>>>(
    client: &Client,
    call: impl Fn() -> F,
) -> Result<Option<T>> {
    match retry_while(client, || Ok(()), call).await {
        Err(error) if error.kind() == ErrorKind::Closed => Ok(None),
        result => result.map(Some),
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
