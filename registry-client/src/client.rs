//! The handle that applications hold: connecting, its state, and closing.

use std::{fmt, sync::Arc, time::Duration};

use rollkeep_api::{Error, Key, Result, Session, Setting};
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

/// What [`Client::lease`] returns. Recipes import it from here, because they may not use `session`.
pub(crate) use crate::session::Lease;
use crate::{
    Config, ConnectionState, Health, Resolved, StateChanges,
    session::{self, Attempt, CallKind, Reconcilers, Role, SessionManager},
};

/// A session with a registry, kept alive and reopened in the background.
///
/// Clones are cheap and share the session, as do the locks, registrations and subscriptions made
/// from it. Dropping the last of them closes the session in the background. That needs a running
/// runtime, so call [`close`](Self::close) before `main` returns.
///
/// If the connection is lost, a call waits for up to `request-timeout`, and then fails as
/// [`Unavailable`](crate::ErrorKind::Unavailable).
///
/// # Cancel safety
///
/// Any call may be dropped. A dropped write may or may not be applied, but it is never applied
/// after a later write of the same client.
///
/// A call goes on in the background once it has been polled. So a future that is kept without
/// being polled, as in a buffered stream, delays no other call.
///
/// # Runtime
///
/// The client's tasks run on the tokio runtime on which it connected, which needs its timers and
/// its I/O enabled. If that runtime shuts down, or one of those tasks panics, the client becomes
/// [`Closed`](ConnectionState::Closed), and its calls fail with the reason.
///
/// With the setting `own-thread=true`, the tasks run on a thread that the client starts, and that
/// ends with the client. Blocking code in the application then cannot stop the heartbeats, and the
/// client works with any executor:
///
/// ```
/// use futures::executor::block_on;
///
/// let client = block_on(rollkeep::Client::connect("memory:?own-thread=true"))?;
/// block_on(client.put("/greeting", "hello"))?;
/// block_on(client.close())?;
/// # Ok::<(), rollkeep::Error>(())
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) manager: Arc<SessionManager>,
    pub(crate) reconcilers: Arc<Reconcilers>,
    first_session: Session,
    /// `None` in a handle that [does not keep the client open](Self::background_handle).
    _close_on_drop: Option<Arc<DropGuard>>,
}

impl Client {
    /// Connects to the store that a URL or a [`Config`] names.
    ///
    /// If the store cannot be reached, this tries again until `connection-timeout`. An error that
    /// waiting cannot fix, such as a wrong password, is returned at once.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// let client = rollkeep::Client::connect("memory:?session-timeout=10s").await?;
    /// client.put("/greeting", "hello").await?;
    /// client.close().await
    /// # }
    /// ```
    ///
    /// Outside a tokio runtime it fails as [`Config`](crate::ErrorKind::Config), unless
    /// `own-thread` is set.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call closes the session that it may have opened.
    pub fn connect(
        config: impl Into<Config>,
    ) -> impl Future<Output = Result<Self>> + Send + 'static {
        let config = config.into();
        async move { Self::open(config.resolve()?, Role::Application).await }
    }

    /// Like [`connect`](Self::connect), for a client that only reads and subscribes.
    ///
    /// It needs no right to write, and it also works while a migration has frozen the namespace.
    /// It is not among the [`clients`](Self::clients), and a migration does not wait for it. Every
    /// write, lock and registration fails at once as [`Denied`](crate::ErrorKind::Denied).
    ///
    /// After a migration, the client switches to the store that `registry.next` names. Without that
    /// setting it ends, and its calls and subscriptions fail as [`Moved`](crate::ErrorKind::Moved).
    ///
    /// ```
    /// # use rollkeep::{Client, ErrorKind};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// let reader = Client::connect_read_only("memory:").await?;
    /// assert_eq!(reader.get("/greeting").await?, None);
    /// assert_eq!(reader.put("/greeting", "hello").await.unwrap_err().kind(), ErrorKind::Denied);
    /// reader.close().await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the call closes the connections that it may have opened.
    pub fn connect_read_only(
        config: impl Into<Config>,
    ) -> impl Future<Output = Result<Self>> + Send + 'static {
        let config = config.into();
        async move { Self::open(config.resolve()?, Role::ReadOnly).await }
    }

    /// Connects as the client that moves a namespace, which may write while others are frozen.
    pub(crate) async fn connect_as_migrator(config: Resolved) -> Result<Self> {
        Self::open(config, Role::Migrator).await
    }

    /// Like [`connect`](Self::connect), without reading the configuration again. It is public only
    /// for the `rollkeep` command.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call closes the session that it may have opened.
    #[doc(hidden)]
    pub async fn connect_resolved(config: Resolved, is_read_only: bool) -> Result<Self> {
        Self::open(config, if is_read_only { Role::ReadOnly } else { Role::Application }).await
    }

    async fn open(config: Resolved, role: Role) -> Result<Self> {
        for warning in config.warnings() {
            tracing::warn!("{warning}");
        }
        let reconcilers = Arc::<Reconcilers>::default();
        let manager = session::start(config, role, reconcilers.clone())?;
        let close_on_drop = Arc::new(manager.closing.clone().drop_guard());
        let first_session = match manager.link().await {
            Ok(link) => link.registry().session(),
            Err(error) => {
                let _ = manager.close().await;
                return manager.context("connect", None, Err(error));
            }
        };
        let (options, settings) = (manager.options(), manager.config().settings());
        tracing::info!(
            backend = manager.backend(),
            url = settings.url()?.map(tracing::field::display),
            namespace = %options.namespace,
            client_name = options.client_name,
            session = %first_session.id,
            session_timeout = ?first_session.timeout,
            heartbeat_interval = ?options.heartbeat_interval,
            disconnect_strategy = settings.text(&Setting::DISCONNECT_STRATEGY),
            "connected to the registry",
        );
        Ok(Self { manager, reconcilers, first_session, _close_on_drop: Some(close_on_drop) })
    }

    /// The back end and settings in effect. After a migration, these are the ones of
    /// `registry.next`.
    pub fn config(&self) -> &Resolved {
        self.manager.config()
    }

    /// The name that other clients see: `client-name`, or else `host:pid`.
    pub fn name(&self) -> &str {
        &self.manager.options().client_name
    }

    /// Whether the client was made by [`connect_read_only`](Self::connect_read_only).
    pub fn is_read_only(&self) -> bool {
        self.manager.is_read_only()
    }

    /// The latest session, which owns this client's ephemeral keys, with the timeout that the store
    /// granted. The store may have no record of a read-only client's session.
    pub fn session(&self) -> Session {
        self.manager.session().unwrap_or(self.first_session)
    }

    /// The current state. This checks the clock, so it is correct even straight after the process
    /// was paused.
    pub fn state(&self) -> ConnectionState {
        self.manager.state()
    }

    /// The state and the age of the last heartbeat, with no call to the store.
    pub fn health(&self) -> Health {
        self.manager.health()
    }

    /// The changes of state from now on, until the client ends.
    ///
    /// If you fall more than 64 changes behind, the stream skips the oldest ones.
    ///
    /// ```
    /// # use rollkeep::StateChange;
    /// use futures::StreamExt;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// let mut changes = client.state_changes();
    /// # client.close().await?;
    /// while let Some(change) = changes.next().await {
    ///     if let StateChange::Disconnected { cause, .. } = change {
    ///         println!("locks are lost: {cause}");
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn state_changes(&self) -> StateChanges {
        StateChanges::new(&self.manager)
    }

    /// Completes once the client has ended, and returns the error with which its calls then fail.
    ///
    /// A client ends when it is closed or dropped, or when it gives up on the store. In that last
    /// case the error says why. The future does not keep the client open.
    ///
    /// ```
    /// # async fn serve() {}
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// let client = rollkeep::Client::connect("memory:?disconnect-strategy.strategy=stop").await?;
    /// tokio::select! {
    ///     () = serve() => client.close().await,
    ///     reason = client.closed() => Err(reason),
    /// }
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// The future only waits. A new one completes at once if the client has already ended.
    pub fn closed(&self) -> impl Future<Output = Error> + Send + use<> {
        let manager = self.manager.clone();
        async move { manager.await_closed().await }
    }

    /// Ends the session for every clone, removing its ephemeral keys and locks at once.
    ///
    /// An error means that the store did not answer, so it keeps the keys until the session
    /// expires. The client's tasks and connections are gone in either case. If the client is just
    /// opening a new session, the call waits up to one second for that session, in order to close
    /// it too.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the closing goes on in the background.
    pub async fn close(&self) -> Result<()> {
        self.manager.context("close", None, self.manager.close().await)
    }
}

/// What recipes and operator tools may use beyond the public API.
impl Client {
    /// Runs work in a task that ends with the client. If the work panics, the client ends.
    pub(crate) fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        self.manager.spawn(work);
    }

    /// Runs `call` in a task that the client owns, so that it goes on even if the application stops
    /// polling the returned future. Dropping that future drops `call`.
    ///
    /// If the client's runtime stops first, the error is the reason for that.
    pub(crate) fn in_task<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        self.manager.in_task(CallKind::Read, call)
    }

    /// Like [`Self::in_task`], for a call whose writes last. It fails as `Denied` on a read-only
    /// client, and as `OutcomeUnknown` if the client's runtime stops first.
    pub(crate) fn write_in_task<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        self.manager.in_task(CallKind::Write, call)
    }

    /// Waits until the time is over or the client has ended.
    ///
    /// Code that the application polls must use this and the next calls in place of tokio's timers,
    /// because with `own-thread` it may be polled outside any runtime.
    pub(crate) async fn sleep(&self, duration: Duration) {
        self.manager.sleep(duration).await;
    }

    /// Waits until the deadline has passed or the client has ended.
    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        self.manager.sleep_until(deadline).await;
    }

    /// The result of `work`; `None` if the time is over or the client has ended first.
    pub(crate) async fn timeout<F: Future>(&self, limit: Duration, work: F) -> Option<F::Output> {
        unless_first(self.sleep(limit), work).await
    }

    /// The result of `work`; `None` if the deadline has passed or the client has ended first.
    pub(crate) async fn timeout_at<F: Future>(&self, end: Instant, work: F) -> Option<F::Output> {
        unless_first(self.sleep_until(end), work).await
    }

    /// A lease that ends with the current link, and can also be ended alone. An ephemeral key that
    /// is stored after this call stays in the store while the lease is live, unless it is deleted.
    pub(crate) async fn lease(&self) -> Result<Lease> {
        let child = |attempt: Attempt| async move { Ok(attempt.link.lease.child()) };
        self.manager.retry_in_task(CallKind::Read, child).await
    }

    /// Completes when a lease of this client has run out or was ended. It needs no runtime.
    pub(crate) fn await_lapse(&self, lease: Lease) -> impl Future<Output = ()> + Send + use<> {
        self.manager.await_lapse(lease)
    }

    /// Fails as `Denied` if the client is read-only.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.manager.check_writable()
    }

    /// A handle for a background task. Unlike a clone, it does not keep the client open.
    pub(crate) fn background_handle(&self) -> Self {
        Self { _close_on_drop: None, ..self.clone() }
    }

    /// Adds the call's name and key to an error, and counts the error in the metrics.
    pub(crate) fn context<T>(
        &self,
        operation: &'static str,
        key: Option<&Key>,
        result: Result<T>,
    ) -> Result<T> {
        self.manager.context(operation, key, result)
    }

    /// Like [`Self::context`], and also runs the call in a span and records its duration.
    pub(crate) async fn observe<T>(
        &self,
        operation: &'static str,
        key: Option<&Key>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.manager.observe(operation, key, call).await
    }
}

/// The result of `work`, unless `timer` completes first.
async fn unless_first<F: Future>(timer: impl Future<Output = ()>, work: F) -> Option<F::Output> {
    tokio::select! {
        biased;
        output = work => Some(output),
        () = timer => None,
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("backend", &self.manager.backend())
            .field("name", &self.name())
            .field("session", &self.session().id)
            .field("state", &self.state())
            .finish()
    }
}
