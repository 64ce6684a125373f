//! Keeps one session alive, and says how long it can be relied on.

use std::{pin::pin, sync::OnceLock, time::Duration};

use rollkeep_api::{Error, ErrorKind, Registry, Result};
use tokio::{
    sync::{SetOnce, watch},
    time::{sleep, timeout},
};

use super::{backoff::Backoff, clock::Moment, lease::Lease};
use crate::reserved::NamespaceRecord;

/// The client stops relying on a session a little before the store may end it: by a quarter of the
/// timeout, but by no more than this.
const LONGEST_MARGIN: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

/// A session with the store, from its opening to its end.
pub(crate) struct OpenSession {
    pub(crate) registry: Box<dyn Registry>,
    pub(crate) heartbeats: watch::Sender<HeartbeatStatus>,
    /// Read once. When it changes, the client opens a new session.
    pub(crate) namespace_record: OnceLock<NamespaceRecord>,
    abandoned: SetOnce<Error>,
    opened: Moment,
    interval: Duration,
}

/// The result of the heartbeats so far.
#[derive(Clone)]
pub(crate) struct HeartbeatStatus {
    pub(crate) lease: Lease,
    /// Why the last heartbeat was not confirmed.
    pub(crate) failure: Option<Error>,
}

impl OpenSession {
    /// `opened` is when the request for the session was sent.
    pub(crate) fn new(registry: Box<dyn Registry>, opened: Moment, interval: Duration) -> Self {
        let granted = registry.session().timeout;
        let heartbeats =
            HeartbeatStatus { lease: Lease::until(deadline(opened, granted)), failure: None };
        Self {
            registry,
            heartbeats: watch::Sender::new(heartbeats),
            namespace_record: OnceLock::new(),
            abandoned: SetOnce::new(),
            opened,
            interval: interval.min(granted / 3),
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.registry.session().timeout
    }

    pub(crate) fn lease(&self) -> Lease {
        self.heartbeats.borrow().lease.clone()
    }

    /// Stops using the session, whether or not the store still has it.
    pub(crate) fn abandon(&self, cause: Error) {
        let _ = self.abandoned.set(cause);
        self.lease().end();
    }

    /// Sends heartbeats until the session is over, and returns why it is.
    pub(crate) async fn keep_alive(&self, on_confirmed: impl Fn(Moment)) -> Error {
        let cause = tokio::select! {
            biased;
            cause = self.abandoned.wait() => cause.clone(),
            cause = self.send_heartbeats(on_confirmed) => cause,
        };
        self.lease().end();
        cause
    }

    async fn send_heartbeats(&self, on_confirmed: impl Fn(Moment)) -> Error {
        let mut confirmed = self.opened;
        loop {
            on_confirmed(confirmed);
            let _ = timeout(confirmed.plus(self.interval).remaining(), self.lease().ended()).await;
            let mut backoff = Backoff::up_to(self.interval);
            confirmed = loop {
                let sent = Moment::now();
                match self.send_heartbeat().await {
                    Ok(()) => break sent,
                    Err(cause) if cause.kind() == ErrorKind::SessionExpired => return cause,
                    Err(cause) => self.report(cause),
                }
                // Tries more often as the deadline comes nearer.
                let pause = match self.lease().remaining() {
                    Duration::ZERO => backoff.next(),
                    left => backoff.next().min(left / 4).max(SHORTEST_PAUSE),
                };
                sleep(pause).await;
            };
            let deadline = deadline(confirmed, self.timeout());
            self.heartbeats.send_modify(|heartbeats| {
                if !heartbeats.lease.extend(deadline) {
                    heartbeats.lease = Lease::until(deadline);
                }
                heartbeats.failure = None;
            });
        }
    }

    /// Sends one heartbeat. Without a reply after one interval, it reports a failure but keeps
    /// waiting, since the store may only be slow. It gives up after a third of the session timeout.
    async fn send_heartbeat(&self) -> Result<()> {
        let unanswered = || Error::new(ErrorKind::Unavailable, "a heartbeat was not answered");
        let mut request = pin!(self.registry.heartbeat());
        if let Ok(reply) = timeout(self.interval, &mut request).await {
            return reply;
        }
        self.report(unanswered());
        let grace = (self.timeout() / 3).saturating_sub(self.interval);
        timeout(grace, request).await.unwrap_or_else(|_| Err(unanswered()))
    }

    fn report(&self, failure: Error) {
        self.heartbeats.send_modify(|heartbeats| heartbeats.failure = Some(failure));
    }
}

fn deadline(sent: Moment, timeout: Duration) -> Moment {
    sent.plus(timeout - (timeout / 4).min(LONGEST_MARGIN))
}
