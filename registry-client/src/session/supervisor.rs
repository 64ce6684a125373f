//! The task that opens sessions, restores what the client holds, and reports its state.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use rollkeep_api::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    clock::Moment,
    heartbeat::OpenSession,
    lease::Lease,
    link::Link,
    manager::{Connection, Role},
    record_keys::Epochs,
    request::{Backoff, frozen, panicked},
    status::{Phase, Status},
};
use crate::StateChange;

/// How long the store may take to confirm the end of a session. It expires there in any case.
const LONGEST_FAREWELL: Duration = Duration::from_secs(3);

/// The supervisor's task. The client ends when this future does, even if it is never polled.
pub(super) fn run(connection: Arc<Connection>) -> impl Future<Output = ()> {
    let supervisor = Supervisor { connection, epochs: Arc::default(), session: Mutex::default() };
    async move {
        let connection = &supervisor.connection;
        let supervise = AssertUnwindSafe(supervisor.supervise()).catch_unwind();
        let reason = supervise.await.unwrap_or_else(|panic| panicked(&*panic));
        // Holders hear that they hold nothing before the store can hand anything on.
        let session = supervisor.session.lock().clone();
        if let Some(session) = &session {
            session.lease().end();
        }
        connection.end(reason);
        if let Some(session) = session {
            let _ = connection.farewell.set(close(&session).await);
        }
    }
}

struct Supervisor {
    connection: Arc<Connection>,
    epochs: Arc<tokio::sync::Mutex<Epochs>>,
    /// The session to close when the client ends.
    session: Mutex<Option<Arc<OpenSession>>>,
}

impl Drop for Supervisor {
    /// Has an effect only if the task was cut short, which its runtime does when it shuts down.
    fn drop(&mut self) {
        let cause = "the tokio runtime on which it connected has shut down";
        let reason = Error::new(ErrorKind::Closed, "the client's tasks cannot run");
        self.connection.end(reason.with_source(cause));
        if let Some(session) = self.session.get_mut() {
            session.lease().end();
            let _ = self.connection.farewell.set(Err(unconfirmed_close()));
        }
    }
}

impl Supervisor {
    /// Keeps the client connected until it has to end, and returns why it has to.
    async fn supervise(&self) -> Error {
        let closed = self.connection.closing.cancelled();
        tokio::select! {
            biased;
            () = closed => Error::new(ErrorKind::Closed, "the client is closed"),
            reason = self.serve() => reason,
            reason = self.give_up() => reason,
            never = self.connection.keep_gauges() => match never {},
        }
    }

    /// Opens one session after another. Returns only a failure that waiting cannot mend.
    async fn serve(&self) -> Error {
        let mut backoff = self.backoff();
        loop {
            let began = Instant::now();
            let cause = match self.open().await {
                Ok(session) => {
                    let cause = tokio::select! {
                        biased;
                        cause = session.keep_alive(|sent| *self.connection.heartbeat.lock() = sent) => cause,
                        fatal = self.tend(&session) => return fatal,
                    };
                    self.go_down(cause.clone());
                    let _ = close(&session).await;
                    self.session.lock().take();
                    cause
                }
                Err(cause) => cause,
            };
            if let Err(fatal) = self.note_failure(cause) {
                return fatal;
            }
            if began.elapsed() > self.connection.options().heartbeat_interval {
                backoff = self.backoff();
            }
            sleep(backoff.next()).await;
        }
    }

    async fn open(&self) -> Result<Arc<OpenSession>> {
        let (config, options) = (self.connection.config(), self.connection.options());
        let sent = Moment::now();
        let registry = timeout(options.connection_timeout, config.plugin().open(config.settings()))
            .await
            .map_err(|_| Error::new(ErrorKind::Unavailable, "the store did not answer"))??;
        let (asked, granted) = (options.session_timeout, registry.session().timeout);
        if granted != asked {
            tracing::warn!("the store granted a session-timeout of {granted:?}, not {asked:?}");
        }
        let session = Arc::new(OpenSession::new(registry, sent, options.heartbeat_interval));
        *self.session.lock() = Some(session.clone());
        Ok(session)
    }

    /// Makes a link of each lease that the session's heartbeats earn.
    async fn tend(&self, session: &Arc<OpenSession>) -> Error {
        let mut pulse = session.pulse.subscribe();
        let mut backoff = self.backoff();
        let floor = Arc::default();
        loop {
            let _ = pulse.wait_for(|pulse| pulse.lease.is_live()).await;
            let link = self.link(session, session.lease(), &floor);
            let restored = tokio::select! {
                biased;
                () = link.lease.lapsed() => continue,
                restored = self.restore(&link) => restored,
            };
            if let Err(cause) = restored {
                if let Err(fatal) = self.note_failure(cause) {
                    return fatal;
                }
                sleep(backoff.next()).await;
                continue;
            }
            backoff = self.backoff();
            self.go_up(&link);
            let cause = tokio::select! {
                biased;
                () = link.lease.lapsed() => session.pulse.borrow().failure.clone(),
                () = self.report_suspensions(session) => None,
                () = self.check_records(&link) => None,
                () = self.connection.attend_moves(&link) => Some(frozen()),
            };
            let silence =
                || Error::new(ErrorKind::Unavailable, "no heartbeat was confirmed in time");
            self.go_down(cause.unwrap_or_else(silence));
            // Lets `give_up` see even a disconnection that could be mended at once.
            tokio::task::yield_now().await;
        }
    }

    fn link(&self, session: &Arc<OpenSession>, lease: Lease, floor: &Arc<AtomicU64>) -> Arc<Link> {
        let options = self.connection.options();
        let has_moved = self.connection.relocation.has_moved();
        let is_migrator = self.connection.role == Role::Migrator;
        Arc::new(Link {
            is_migrator,
            has_next: !is_migrator && !has_moved && self.connection.config().next().is_some(),
            has_moved,
            writing: tokio::sync::RwLock::default(),
            session: session.clone(),
            lease,
            namespace: options.namespace.clone(),
            client_name: options.client_name.clone(),
            epochs: self.epochs.clone(),
            epoch: Mutex::default(),
            floor: floor.clone(),
        })
    }

    /// Makes the store hold what the client wants, before any call may use the link.
    async fn restore(&self, link: &Arc<Link>) -> Result<()> {
        let connection = &self.connection;
        let attempt = || connection.attempt_on(link.clone());
        connection.admit(&attempt()).await?;
        while let Err(error) = attempt().fence().await {
            self.go_down(error.clone());
            if !connection.sit_out_freeze(&attempt()).await.unwrap_or(false) {
                return Err(error);
            }
        }
        connection.tickets.discard_all(attempt).await?;
        connection.registrations.settle_all(attempt).await
    }

    async fn report_suspensions(&self, session: &OpenSession) {
        let mut pulse = session.pulse.subscribe();
        loop {
            let failure = pulse.borrow_and_update().failure.clone();
            self.connection.update(|status| match &mut status.phase {
                Phase::Up { link, suspended }
                    if suspended.is_some() != failure.is_some() && link.lease.is_live() =>
                {
                    suspended.clone_from(&failure);
                    Some(match failure {
                        Some(cause) => StateChange::Suspended { cause },
                        None => StateChange::Reconnected { session_kept: true },
                    })
                }
                _ => None,
            });
            let _ = pulse.changed().await;
        }
    }

    /// A client that only reads would otherwise never learn that the revision was raised.
    async fn check_records(&self, link: &Arc<Link>) {
        loop {
            sleep(link.session.timeout()).await;
            let _ = self.connection.attempt_on(link.clone()).check_records().await;
        }
    }

    /// Completes when the client has been without a link for as long as it may.
    async fn give_up(&self) -> Error {
        let options = self.connection.options();
        let mut status = self.connection.status.subscribe();
        let is_up = |status: &Status| matches!(status.phase, Phase::Up { .. });
        let (mut longest, mut setting) = (options.connection_timeout, "connection-timeout");
        let mut deadline = Instant::now() + longest;
        loop {
            if timeout_at(deadline, status.wait_for(is_up)).await.is_err() {
                deadline = self.connection.relocation.excused_until();
                if deadline > Instant::now() && self.connection.session().is_some() {
                    continue;
                }
                break;
            }
            let Some(max_waiting_time) = options.max_waiting_time else {
                return std::future::pending().await;
            };
            let _ = status.wait_for(|status| !is_up(status)).await;
            (longest, setting) = (max_waiting_time, "max-waiting-time");
            deadline = Instant::now() + longest;
            if longest.is_zero() && self.connection.relocation.excused_until() <= deadline {
                break;
            }
        }
        let message = if longest.is_zero() {
            "the store was lost, and the disconnect strategy is stop".to_owned()
        } else {
            format!("no connection within the {setting} of {longest:?}")
        };
        let error = Error::new(ErrorKind::Unavailable, message);
        match &status.borrow().phase {
            Phase::Down { cause } => error.with_source(cause.clone()),
            _ => error,
        }
    }

    /// Keeps the cause for calls that time out, or returns it if trying again is no use.
    fn note_failure(&self, cause: Error) -> Result<()> {
        let is_starting = self.connection.session().is_none();
        match cause.kind() {
            ErrorKind::Unavailable | ErrorKind::SessionExpired => {
                tracing::debug!(%cause, "no connection to the store yet");
            }
            ErrorKind::Incompatible | ErrorKind::Moved => return Err(cause),
            _ if is_starting => return Err(cause),
            _ => tracing::warn!(%cause, "the store refused the connection; trying again"),
        }
        self.go_down(cause);
        Ok(())
    }

    fn go_up(&self, link: &Arc<Link>) {
        self.connection.update(|status| {
            status.phase = Phase::Up { link: link.clone(), suspended: None };
            self.connection.relocation.end_excuse();
            let earlier = status.session.replace(link.registry().session())?;
            Some(StateChange::Reconnected { session_kept: earlier.id == link.session_id() })
        });
    }

    fn go_down(&self, cause: Error) {
        self.connection.update(|status| {
            let earlier =
                std::mem::replace(&mut status.phase, Phase::Down { cause: cause.clone() });
            let Phase::Up { link, .. } = earlier else { return None };
            link.lease.end();
            Some(StateChange::Disconnected { cause })
        });
    }

    fn backoff(&self) -> Backoff {
        Backoff::up_to(self.connection.options().heartbeat_interval)
    }
}

async fn close(session: &OpenSession) -> Result<()> {
    let patience = LONGEST_FAREWELL.min(session.timeout() / 3);
    match timeout(patience, session.registry.close()).await {
        Ok(Err(error)) if error.kind() != ErrorKind::SessionExpired => {
            Err(unconfirmed_close().with_source(error))
        }
        Ok(_) => Ok(()),
        Err(_) => Err(unconfirmed_close()),
    }
}

fn unconfirmed_close() -> Error {
    let message = "the store did not confirm the session's end; its keys stay until it expires";
    Error::new(ErrorKind::Unavailable, message)
}
