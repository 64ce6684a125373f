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
    /// The store that this configuration names. Cases keep to scratch namespaces below its own,
    /// and set their own session timeouts.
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

    /// Says where the store listens, and how to configure a client that reaches it through
    /// another address. Link faults are then real ones, made by a TCP proxy.
    ///
    /// A request that the proxy holds in the middle of a commit can stall the store's other
    /// writers, so the few cases that do this run alone. Give no address of a live deployment.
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

    /// Keeps a value, such as a temporary folder or a server, for as long as the target is used.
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
