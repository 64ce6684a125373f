//! The handle that applications hold: connecting, its state, and closing.

use std::{fmt, sync::Arc};

use rollkeep_api::{Key, Result, Session, Setting};
use tokio_util::sync::DropGuard;

use crate::{
    Config, ConnectionState, Health, Resolved, StateChanges,
    session::{self, Reconcilers, Role, SessionManager},
};

/// A session with a registry, kept alive and reopened in the background.
///
/// Clones are cheap and share the session, as do the locks, registrations and subscriptions made
/// from it. Dropping the last of them closes the session, if the runtime is still there to do it;
/// at the end of `main`, call [`close`](Self::close).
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
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn connect(
        config: impl Into<Config>,
    ) -> impl Future<Output = Result<Self>> + Send + 'static {
        let config = config.into();
        async move { Self::open(config.resolve()?, Role::Application).await }
    }

    /// Connects as the client that moves a namespace, which may write while others are frozen.
    pub(crate) async fn connect_as_migrator(config: Resolved) -> Result<Self> {
        Self::open(config, Role::Migrator).await
    }

    async fn open(config: Resolved, role: Role) -> Result<Self> {
        for warning in config.warnings() {
            tracing::warn!("{warning}");
        }
        let reconcilers = Arc::<Reconcilers>::default();
        let manager = session::start(config, role, reconcilers.clone());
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

    /// The latest session, which owns this client's ephemeral keys, with the timeout that the store
    /// granted.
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
    /// A listener that falls more than 64 changes behind misses the oldest.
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

    /// Ends the session for every clone, removing its ephemeral keys and locks at once.
    ///
    /// An error means that the store did not answer, and keeps the keys until the session expires.
    /// The client's tasks and connections are gone in either case.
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
