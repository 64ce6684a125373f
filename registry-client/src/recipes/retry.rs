//! Waiting out an outage, for callers that asked to wait.

use rollkeep_api::{ErrorKind, Result};

use crate::session::REWATCH_PAUSE;

/// Repeats a read until the store answers it. `None` once the client has ended.
pub(crate) async fn retry_until_available<T, F>(read: impl Fn() -> F) -> Result<Option<T>>
where
    F: Future<Output = Result<T>>,
{
    loop {
        match read().await {
            Ok(answer) => return Ok(Some(answer)),
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(None),
            Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
            Err(_) => {}
        }
        tokio::time::sleep(REWATCH_PAUSE).await;
    }
}
