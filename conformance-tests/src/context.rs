use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use futures::future::{BoxFuture, join_all, try_join_all};
use parking_lot::Mutex;
use rollkeep::{
    Client, Config, Resolved,
    api::{Capabilities, Key, Namespace, Registry, Setting},
};
use tokio::time::Instant;

use crate::{
    Target,
    check::{WAIT_LIMIT, soon},
    scratch,
};

/// The shortest heartbeat interval that the client allows.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// A timeout that a busy machine does not run into by accident.
const STEADY_TIMEOUT: Duration = Duration::from_secs(30);
const SEED: &str = "ROLLKEEP_SEED";

/// What a case is given: a scratch namespace in the target's store, and the store's timings.
#[derive(Clone)]
pub(crate) struct Context(Arc<Shared>);

struct Shared {
    target: Target,
    resolved: Resolved,
    namespace: Namespace,
    timeout: Duration,
    closers: Mutex<Vec<BoxFuture<'static, ()>>>,
    notes: Mutex<Vec<String>>,
    seed: OnceLock<u64>,
}

impl Context {
    pub(crate) async fn new(target: &Target) -> Result<Self> {
        let mut target = target.clone();
        let base = target.config.resolve()?;
        let url = base.settings().text(&Setting::URL);
        // A plugin may make up a new store each time it is configured, as for a bare `memory:`.
        if url != target.config.resolve()?.settings().text(&Setting::URL) {
            target.config = target.config.url(url.unwrap_or_default());
        }
        let namespace = scratch::name_below(&base.settings().namespace()?)?;
        let asked = base.plugin().capabilities().shortest_timeout.max(3 * HEARTBEAT);
        let trial = confine(target.config.clone(), &namespace, asked).resolve()?;
        ensure!(
            trial.settings().namespace()?.root() == namespace.root(),
            "the back end overrides the `namespace` setting, so no case can keep to its own"
        );
        // A server may be set up to grant no timeout as short as its back end declares.
        let timeout = match target.granted_timeout.get() {
            Some(timeout) => *timeout,
            None => {
                let granted = granted_timeout(&trial).await?.max(asked);
                *target.granted_timeout.get_or_init(|| granted)
            }
        };
        let resolved = confine(target.config.clone(), &namespace, timeout).resolve()?;
        let (closers, notes, seed) = Default::default();
        Ok(Self(Arc::new(Shared { target, resolved, namespace, timeout, closers, notes, seed })))
    }

    /// The scratch namespace, with a [`HEARTBEAT`] and the short [`timeout`](Self::timeout).
    pub(crate) fn config(&self) -> Config {
        confine(self.0.target.config.clone(), self.namespace(), self.timeout())
    }

    /// Like [`config`](Self::config), with a long timeout: for a session that is not to expire.
    pub(crate) fn steady_config(&self) -> Config {
        confine(self.0.target.config.clone(), self.namespace(), self.timeout().max(STEADY_TIMEOUT))
    }

    /// Where the store listens, if the target says.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.0.target.route.as_ref().map(|(address, _)| *address)
    }

    /// Like [`config`](Self::config), through another address. `None` without an address.
    pub(crate) fn config_via(&self, address: SocketAddr) -> Option<Config> {
        let (_, reroute) = self.0.target.route.as_ref()?;
        Some(confine(reroute(address), self.namespace(), self.timeout()))
    }

    /// Makes the store itself fail until about `end`, if the target knows how.
    pub(crate) async fn inject_store_faults(&self, seed: u64, end: Instant) -> Result<()> {
        match &self.0.target.store_faults {
            Some(inject) => inject(seed, end).await,
            None => Ok(()),
        }
    }

    /// The target's plugin, and the settings of [`config`](Self::config).
    pub(crate) fn resolved(&self) -> &Resolved {
        &self.0.resolved
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.resolved().plugin().capabilities()
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        &self.0.namespace
    }

    /// A key in the scratch namespace, as the back end is given it.
    pub(crate) fn stored(&self, key: &str) -> Result<Key> {
        Ok(self.namespace().enter(&Key::parse(key)?))
    }

    /// The shortest session timeout that both the client and the store allow.
    pub(crate) fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// How long after its last heartbeat a session with the short timeout must be gone.
    pub(crate) fn expiry(&self) -> Duration {
        self.timeout() + HEARTBEAT + self.capabilities().expiry_slack
    }

    /// A client that is closed when the case ends.
    pub(crate) async fn connect(&self, config: Config) -> Result<Client> {
        let client = Client::connect(config).await?;
        let handle = client.clone();
        self.at_the_end(async move {
            let _ = handle.close().await;
        });
        Ok(client)
    }

    /// [Connects](Self::connect) a client with the long timeout.
    pub(crate) async fn client(&self) -> Result<Client> {
        self.connect(self.steady_config()).await
    }

    /// Several [clients](Self::client), connected at once.
    pub(crate) async fn clients<const N: usize>(&self) -> Result<[Client; N]> {
        let clients = try_join_all((0..N).map(|_| self.client())).await?;
        Ok(std::array::from_fn(|index| clients[index].clone()))
    }

    /// Random numbers, from `ROLLKEEP_SEED` if it is set. A failure reports the seed.
    pub(crate) fn random(&self) -> Result<fastrand::Rng> {
        let seed = match std::env::var(SEED) {
            Ok(text) => text.parse().with_context(|| format!("{SEED} is not a number"))?,
            Err(_) => fastrand::u32(..).into(),
        };
        Ok(fastrand::Rng::with_seed(*self.0.seed.get_or_init(|| seed)))
    }

    /// Notes the seed, if the case has used one.
    pub(crate) fn note_seed(&self) {
        if let Some(seed) = self.0.seed.get() {
            self.note(format!("to make the same choices again, set {SEED}={seed}"));
        }
    }

    /// A session without a client, so with no heartbeat, that is closed when the case ends.
    pub(crate) async fn open(&self, config: Config) -> Result<Arc<dyn Registry>> {
        let resolved = config.resolve()?;
        let registry: Arc<dyn Registry> = resolved.plugin().open(resolved.settings()).await?.into();
        let handle = registry.clone();
        self.at_the_end(async move {
            let _ = handle.close().await;
        });
        Ok(registry)
    }

    /// [Opens](Self::open) a session with the long timeout.
    pub(crate) async fn raw(&self) -> Result<Arc<dyn Registry>> {
        self.open(self.steady_config()).await
    }

    /// Adds a line to the case's report.
    pub(crate) fn note(&self, note: impl Into<String>) {
        self.0.notes.lock().push(note.into());
    }

    pub(crate) fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.0.notes.lock())
    }

    pub(crate) async fn close_all(&self) {
        let closers = std::mem::take(&mut *self.0.closers.lock());
        let _ = tokio::time::timeout(WAIT_LIMIT, join_all(closers)).await;
    }

    pub(crate) async fn remove_namespace(&self) -> Result<()> {
        let root = self.namespace().root();
        let removed = scratch::remove(&self.steady_config().resolve()?, root).await;
        removed.with_context(|| format!("could not remove the scratch namespace {root}"))
    }

    pub(crate) fn at_the_end(&self, close: impl Future<Output = ()> + Send + 'static) {
        self.0.closers.lock().push(Box::pin(close));
    }
}

async fn granted_timeout(store: &Resolved) -> Result<Duration> {
    let registry = soon("a session", store.plugin().open(store.settings())).await??;
    soon("the session's end", registry.close()).await??;
    Ok(registry.session().timeout)
}

/// Overrides all that a deployment may have set and that cases rely on.
fn confine(config: Config, namespace: &Namespace, timeout: Duration) -> Config {
    config
        .set(Setting::NAMESPACE.name, namespace.to_string())
        .set(Setting::HEARTBEAT_INTERVAL.name, milliseconds(HEARTBEAT))
        .set(Setting::SESSION_TIMEOUT.name, milliseconds(timeout))
        .set(Setting::DISCONNECT_STRATEGY.name, "waiting")
        .set(Setting::MAX_WAITING_TIME.name, "0")
}

/// A duration as the value of a setting.
pub(crate) fn milliseconds(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}
