use std::{
    any::Any,
    fmt,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::LocalBoxFuture;
use parking_lot::RwLock;
use rollkeep::Config;
use tokio::time::Instant;

type Reroute = dyn Fn(SocketAddr) -> Config + Send + Sync;
type StoreFaults =
    dyn Fn(u64, Instant) -> LocalBoxFuture<'static, anyhow::Result<()>> + Send + Sync;

/// The store that the suite runs against.
#[derive(Clone)]
pub struct Target {
    pub(crate) config: Config,
    pub(crate) route: Option<(SocketAddr, Arc<Reroute>)>,
    pub(crate) store_faults: Option<Arc<StoreFaults>>,
    /// The shortest session timeout that the store gives, once a case has asked it.
    pub(crate) granted_timeout: Arc<OnceLock<Duration>>,
    /// Cases share this, except one that stalls the store.
    pub(crate) turns: Arc<RwLock<()>>,
    held: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Target {
    /// Creates a target for the store in this configuration. Each case uses a temporary namespace
    /// below the configured one, and sets its own session timeout.
    pub fn new(config: impl Into<Config>) -> Self {
        Self {
            config: config.into(),
            route: None,
            store_faults: None,
            granted_timeout: Arc::default(),
            turns: Arc::default(),
            held: Vec::new(),
        }
    }

    /// Makes the suite break real connections, by putting a TCP proxy in front of the store.
    ///
    /// `address` is where the store listens. `config_via` receives the proxy's address, and returns
    /// the configuration of a client that connects to it.
    ///
    /// A few cases delay a request in the middle of a commit, which can block the store's other
    /// writers. Those cases run alone. Do not use this method with a store that others are using.
    #[must_use]
    pub fn with_address<C: Into<Config>>(
        self,
        address: SocketAddr,
        config_via: impl Fn(SocketAddr) -> C + Send + Sync + 'static,
    ) -> Self {
        Self { route: Some((address, Arc::new(move |via| config_via(via).into()))), ..self }
    }

    /// Makes the store itself fail in each round of the history case. `inject` gets a seed and the
    /// end of the round, and must leave the store working. Not part of the API.
    #[doc(hidden)]
    #[must_use]
    pub fn with_store_faults<F: Future<Output = anyhow::Result<()>> + 'static>(
        self,
        inject: impl Fn(u64, Instant) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { store_faults: Some(Arc::new(move |seed, end| Box::pin(inject(seed, end)))), ..self }
    }

    /// Keeps a value alive until the target is dropped, such as a temporary folder or a server.
    #[must_use]
    pub fn holding(mut self, value: impl Any + Send + Sync) -> Self {
        self.held.push(Arc::new(value));
        self
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("config", &self.config)
            .field("address", &self.route.as_ref().map(|(address, _)| address))
            .finish_non_exhaustive()
    }
}
