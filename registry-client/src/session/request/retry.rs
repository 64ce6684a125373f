//! Deadlines and retries.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use rollkeep_api::{ErrorKind, Result};
use tokio::time::{Instant, timeout, timeout_at};

use crate::session::{
    backoff::{Backoff, FIRST_PAUSE, LONGEST_PAUSE},
    link::Link,
    manager::SessionManager,
    state::ConnectionState,
};

/// One try of a call: the link to use, and how long to wait for the store.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub(crate) link: Arc<Link>,
    /// When to stop waiting for a write.
    pub(crate) deadline: Instant,
    /// How long one read, or one page, may take.
    pub(in crate::session) read_timeout: Duration,
}

impl SessionManager {
    /// Repeats `call` while it fails as `Unavailable`, until the request timeout is over.
    pub(crate) async fn retry<T, F>(&self, call: impl FnMut(Attempt) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.retry_until(self.deadline(), call).await
    }

    pub(crate) async fn retry_until<T, F>(
        &self,
        deadline: Instant,
        mut call: impl FnMut(Attempt) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        // The first read gets a short timeout, because another connection may work where one hangs.
        let mut longest_read = self.options().request_timeout / 3;
        loop {
            // A call on a client that has ended may be outside any runtime, so it starts no timer.
            let link = match self.link().now_or_never() {
                Some(link) => link?,
                None => timeout_at(deadline, self.link())
                    .await
                    .map_err(|_| self.not_connected_error())??,
            };
            let read_timeout = deadline.saturating_duration_since(Instant::now()).min(longest_read);
            let error = match call(Attempt { link, deadline, read_timeout }).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                result => return result,
            };
            let pause = backoff.next();
            if Instant::now() + pause >= deadline {
                return Err(error);
            }
            longest_read = Duration::MAX;
            self.pause(pause).await;
        }
    }

    /// For background work: repeats `call` after any error, until it succeeds or the client ends.
    pub(crate) async fn retry_forever<T, F>(&self, mut call: impl FnMut(Attempt) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut backoff = Backoff::up_to(self.options().request_timeout);
        loop {
            match self.retry(&mut call).await {
                Err(_) if self.state() == ConnectionState::Closed => {
                    return Err(self.await_closed().await);
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    self.pause(FIRST_PAUSE).await
                }
                Err(error) if error.kind() != ErrorKind::Closed => {
                    tracing::warn!(%error, "the store refused a request; trying again");
                    self.pause(backoff.next()).await;
                }
                result => return result,
            }
        }
    }

    /// Sleeps, but not past the end of the client, since `close` waits for calls to return.
    async fn pause(&self, duration: Duration) {
        let _ = timeout(duration, self.await_closed()).await;
    }

    /// When a call that starts now must end.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.options().request_timeout
    }

    /// An attempt on the given link, with a full request timeout.
    pub(crate) fn attempt_on(&self, link: Arc<Link>) -> Attempt {
        Attempt { link, deadline: self.deadline(), read_timeout: self.options().request_timeout }
    }
}
