//! The task that opens sessions, prepares each link for use, and reports the connection's state.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use rollkeep_api::{Error, ErrorKind, Registry, Result};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    backoff::Backoff,
    clock::Moment,
    cutover::Cutover,
    heartbeat::OpenSession,
    lease::Lease,
    link::Link,
    manager::SessionManager,
    reconcile::Reconcilers,
    record_keys::RecordKeys,
    request::{frozen, panicked},
    role::Role,
    runtime::ClientRuntime,
    state::StateChange,
    status::{Phase, Status},
};
use crate::config::Resolved;

/// How long to wait for the store to confirm that a session is closed. Without that, the session
/// still expires.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long `close` waits for a session that is still being opened, in order to close it too.
const OPENING_TIMEOUT: Duration = Duration::from_secs(1);

/// A call that opens a session.
type Opening = BoxFuture<'static, Result<Box<dyn Registry>>>;

/// Starts connecting in the background. The client runs until it is closed or gives up.
pub(crate) fn start(
    config: Resolved,
    role: Role,
    reconcilers: Arc<Reconcilers>,
) -> Result<Arc<SessionManager>> {
    let runtime = match config.options().has_own_thread {
        true => ClientRuntime::on_own_thread()?,
        false => ClientRuntime::of_caller()?,
    };
    let manager = SessionManager::new(config, role, runtime.clone());
    let connector = Connector {
        manager: manager.clone(),
        reconcilers,
        cutover: Cutover::new(manager.clone()),
        record_keys: Arc::default(),
        opening: tokio::sync::Mutex::default(),
        session: Mutex::default(),
    };
    runtime.tasks.spawn_on(run(connector), &runtime.handle);
    runtime.tasks.close();
    Ok(manager)
}

/// The connector's task. Dropping this future ends the client, even if it was never polled.
async fn run(connector: Connector) {
    let manager = &connector.manager;
    let connected = AssertUnwindSafe(connector.keep_connected()).catch_unwind();
    let reason = connected.await.unwrap_or_else(|panic| panicked(&*panic));
    // Lock holders must learn of their loss before the store can give a lock to anyone else.
    let session = connector.session.lock().clone();
    if let Some(session) = &session {
        session.lease().end();
    }
    // A client that gives up has already waited for the store, so it does not wait again.
    let opening = connector.opening.try_lock().ok().and_then(|mut opening| opening.take());
    let opening = opening.filter(|_| SessionManager::was_closed_by_application(&reason));
    manager.end(reason);
    if let Some(session) = session {
        let _ = manager.close_result.set(close(&*session.registry).await);
    }
    // The store may already have that session. It owns no keys, so a failure here is not reported.
    if let Some(opening) = opening
        && let Ok(Ok(registry)) = timeout(OPENING_TIMEOUT, opening).await
    {
        let _ = close(&*registry).await;
    }
}

struct Connector {
    manager: Arc<SessionManager>,
    reconcilers: Arc<Reconcilers>,
    cutover: Cutover,
    record_keys: Arc<tokio::sync::Mutex<RecordKeys>>,
    /// The call that is opening a session now. It is kept here so that it survives `close`.
    opening: tokio::sync::Mutex<Option<Opening>>,
    /// The session to close when the client ends.
    session: Mutex<Option<Arc<OpenSession>>>,
}

impl Drop for Connector {
    /// Has an effect only if the task was cut short, which its runtime does when it shuts down.
    fn drop(&mut self) {
        let cause = "the tokio runtime on which it connected has shut down";
        let reason = Error::new(ErrorKind::Closed, "the client's tasks cannot run");
        self.manager.end(reason.with_source(cause));
        if let Some(session) = self.session.get_mut() {
            session.lease().end();
            let _ = self.manager.close_result.set(Err(unconfirmed_close()));
        }
    }
}

impl Connector {
    /// Keeps the client connected until it has to end, and returns the reason.
    async fn keep_connected(&self) -> Error {
        let closed = self.manager.closing.cancelled();
        tokio::select! {
            biased;
            () = closed => Error::new(ErrorKind::Closed, "the client is closed"),
            reason = self.open_sessions() => reason,
            reason = self.give_up() => reason,
            never = self.manager.refresh_gauges() => match never {},
        }
    }

    /// Opens a new session whenever the last one has ended. Returns only on an error that waiting
    /// cannot fix.
    async fn open_sessions(&self) -> Error {
        let mut backoff = self.backoff();
        // The configuration changes when the client moves to another store.
        let mut opened_with: Option<&Resolved> = None;
        loop {
            let (config, began) = (self.manager.config(), Instant::now());
            let is_reopening = opened_with.is_some_and(|it| std::ptr::eq(it, config));
            let cause = match self.open(is_reopening).await {
                Ok(session) => {
                    opened_with = Some(config);
                    let cause = tokio::select! {
                        biased;
                        cause = session.keep_alive(|sent| *self.manager.heartbeat.lock() = sent) => cause,
                        fatal = self.maintain_session(&session) => return fatal,
                    };
                    self.set_disconnected(cause.clone());
                    let _ = close(&*session.registry).await;
                    self.session.lock().take();
                    cause
                }
                Err(cause) => cause,
            };
            if let Err(fatal) = self.note_failure(cause) {
                return fatal;
            }
            if began.elapsed() > self.manager.options().heartbeat_interval {
                backoff = self.backoff();
            }
            sleep(backoff.next()).await;
        }
    }

    async fn open(&self, is_reopening: bool) -> Result<Arc<OpenSession>> {
        let (manager, options) = (self.manager.clone(), self.manager.options());
        let open = async move {
            let (plugin, settings) = (manager.config().plugin(), manager.config().settings());
            match manager.role {
                Role::ReadOnly => plugin.open_read_only(settings).await,
                _ if is_reopening => plugin.reopen(settings).await,
                _ => plugin.open(settings).await,
            }
        };
        let mut opening = self.opening.lock().await;
        let sent = Moment::now();
        let opened = timeout(options.connection_timeout, opening.insert(open.boxed())).await;
        *opening = None;
        let registry = opened
            .map_err(|_| Error::new(ErrorKind::Unavailable, "the store did not answer"))??;
        let (asked, granted) = (options.session_timeout, registry.session().timeout);
        if granted != asked {
            tracing::warn!("the store granted a session-timeout of {granted:?}, not {asked:?}");
        }
        let session = Arc::new(OpenSession::new(registry, sent, options.heartbeat_interval));
        *self.session.lock() = Some(session.clone());
        Ok(session)
    }

    /// Each time heartbeats confirm the session again, prepares a link and reports the client
    /// as connected. Returns only on an error that waiting cannot fix.
    async fn maintain_session(&self, session: &Arc<OpenSession>) -> Error {
        let mut heartbeats = session.heartbeats.subscribe();
        let mut backoff = self.backoff();
        let floor = Arc::default();
        loop {
            let _ = heartbeats.wait_for(|heartbeats| heartbeats.lease.is_live()).await;
            let link = self.link(session, session.lease(), &floor);
            let prepared = tokio::select! {
                biased;
                () = link.lease.lapsed() => continue,
                prepared = self.prepare(&link) => prepared,
            };
            if let Err(cause) = prepared {
                if let Err(fatal) = self.note_failure(cause) {
                    return fatal;
                }
                sleep(backoff.next()).await;
                continue;
            }
            backoff = self.backoff();
            self.set_connected(&link);
            let cause = tokio::select! {
                biased;
                () = link.lease.lapsed() => session.heartbeats.borrow().failure.clone(),
                () = self.report_suspensions(session) => None,
                () = self.check_records(&link) => None,
                () = self.cutover.take_part_in_migrations(&link) => Some(frozen()),
            };
            let unanswered =
                || Error::new(ErrorKind::Unavailable, "no heartbeat was confirmed in time");
            self.set_disconnected(cause.unwrap_or_else(unanswered));
            // Lets `give_up` see the disconnection, even if the next link is ready at once.
            tokio::task::yield_now().await;
        }
    }

    fn link(&self, session: &Arc<OpenSession>, lease: Lease, floor: &Arc<AtomicU64>) -> Arc<Link> {
        Arc::new(Link {
            session: session.clone(),
            lease,
            namespace: self.manager.options().namespace.clone(),
            runtime: self.manager.runtime.clone(),
            role: self.manager.role,
            record: self.cutover.client_record(session.timeout()),
            migration: self.cutover.link_migration(),
            record_keys: self.record_keys.clone(),
            current_record: Mutex::default(),
            floor: floor.clone(),
        })
    }

    /// Prepares a new link before any call may use it: checks the namespace, stores the client's
    /// record, and lets the primitives make the store agree with their state. A read-only client
    /// only checks the namespace.
    async fn prepare(&self, link: &Arc<Link>) -> Result<()> {
        let attempt = || self.manager.attempt_on(link.clone());
        if self.manager.is_read_only() {
            return match link.session.namespace_record.get() {
                None => self.cutover.check_namespace(&attempt()).await,
                Some(_) => self.manager.confirm_namespace(&attempt()).await,
            };
        }
        self.cutover.check_namespace(&attempt()).await?;
        while let Err(error) = attempt().block_late_requests().await {
            self.set_disconnected(error.clone());
            if !self.cutover.wait_out_freeze(&attempt()).await.unwrap_or(false) {
                return Err(error);
            }
        }
        self.reconcilers.reconcile_all(&attempt).await
    }

    async fn report_suspensions(&self, session: &OpenSession) {
        let mut heartbeats = session.heartbeats.subscribe();
        loop {
            let failure = heartbeats.borrow_and_update().failure.clone();
            self.manager.update(|status| match &mut status.phase {
                Phase::Connected { link, suspended }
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
            let _ = heartbeats.changed().await;
        }
    }

    /// Checks the records once in each session timeout. Without this, a client that only reads
    /// would never learn that the revision was raised.
    async fn check_records(&self, link: &Arc<Link>) {
        loop {
            sleep(link.session.timeout()).await;
            let _ = self.manager.check_records(&self.manager.attempt_on(link.clone())).await;
        }
    }

    /// Completes when the client has been disconnected for longer than its settings allow.
    async fn give_up(&self) -> Error {
        let options = self.manager.options();
        let mut status = self.manager.status.subscribe();
        let is_connected = |status: &Status| matches!(status.phase, Phase::Connected { .. });
        let (mut longest, mut setting) = (options.connection_timeout, "connection-timeout");
        let mut deadline = Instant::now() + longest;
        loop {
            if timeout_at(deadline, status.wait_for(is_connected)).await.is_err() {
                deadline = *self.manager.disconnect_expected_until.lock();
                if deadline > Instant::now() && self.manager.session().is_some() {
                    continue;
                }
                break;
            }
            let Some(max_waiting_time) = options.max_waiting_time else {
                return std::future::pending().await;
            };
            let _ = status.wait_for(|status| !is_connected(status)).await;
            (longest, setting) = (max_waiting_time, "max-waiting-time");
            deadline = Instant::now() + longest;
            if longest.is_zero() && *self.manager.disconnect_expected_until.lock() <= deadline {
                break;
            }
        }
        let message = if longest.is_zero() {
            "the connection was lost, and the disconnect strategy is stop".to_owned()
        } else {
            format!("no connection within the {setting} of {longest:?}")
        };
        let error = Error::new(ErrorKind::Unavailable, message);
        match &status.borrow().phase {
            Phase::Disconnected { cause } => error.with_source(cause.clone()),
            _ => error,
        }
    }

    /// Stores the cause, so that calls that time out can report it. Returns it as an error if
    /// trying again cannot help.
    fn note_failure(&self, cause: Error) -> Result<()> {
        let is_starting = self.manager.session().is_none();
        match cause.kind() {
            ErrorKind::Unavailable | ErrorKind::SessionExpired => {
                tracing::debug!(%cause, "no connection to the store yet");
            }
            ErrorKind::Incompatible | ErrorKind::Moved => return Err(cause),
            _ if is_starting => return Err(cause),
            _ => tracing::warn!(%cause, "the store refused the connection; trying again"),
        }
        self.set_disconnected(cause);
        Ok(())
    }

    fn set_connected(&self, link: &Arc<Link>) {
        self.manager.update(|status| {
            status.phase = Phase::Connected { link: link.clone(), suspended: None };
            *self.manager.disconnect_expected_until.lock() = Instant::now();
            let earlier = status.session.replace(link.registry().session())?;
            Some(StateChange::Reconnected { session_kept: earlier.id == link.session_id() })
        });
    }

    fn set_disconnected(&self, cause: Error) {
        self.manager.update(|status| {
            let earlier =
                std::mem::replace(&mut status.phase, Phase::Disconnected { cause: cause.clone() });
            let Phase::Connected { link, .. } = earlier else { return None };
            link.lease.end();
            Some(StateChange::Disconnected { cause })
        });
    }

    fn backoff(&self) -> Backoff {
        Backoff::up_to(self.manager.options().heartbeat_interval)
    }
}

async fn close(registry: &dyn Registry) -> Result<()> {
    let time_limit = CLOSE_TIMEOUT.min(registry.session().timeout / 3);
    match timeout(time_limit, registry.close()).await {
        Ok(Err(error)) if error.kind() != ErrorKind::SessionExpired => {
            Err(unconfirmed_close().with_source(error))
        }
        Ok(_) => Ok(()),
        Err(_) => Err(unconfirmed_close()),
    }
}

fn unconfirmed_close() -> Error {
    let message =
        "the store did not confirm the end of the session, so its keys stay until it expires";
    Error::new(ErrorKind::Unavailable, message)
}
