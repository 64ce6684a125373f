//! A gateway that runs in this process, on a `memory:` store.

use std::{
    cell::OnceCell,
    net::{Ipv4Addr, SocketAddr},
    panic,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use rollkeep::{Client, Config};
use rollkeep_gateway::{Gateway, GatewayConfig, Status};
use rollkeep_test_servers::soon;
use tokio::{
    net::TcpSocket,
    runtime::{Builder, Runtime},
    sync::oneshot,
    task::JoinHandle,
};

use crate::client::{Connection, Grant, Hello, Session};

/// No session with this timeout expires during a test.
pub const LONG: Duration = Duration::from_secs(600);

thread_local! {
    /// On a gateway's threads, the number of its panics.
    static PANICS: OnceCell<Arc<AtomicUsize>> = const { OnceCell::new() };
}

/// tokio catches a task's panic, so without this hook a test would not notice it.
pub fn count_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        PANICS.with(|count| count.get().map(|count| count.fetch_add(1, Ordering::SeqCst)));
        print(panic);
    }));
}

/// A free loopback port, and session timeouts from very short to [`LONG`].
pub fn config() -> GatewayConfig {
    default_config().min_session_timeout(Duration::from_millis(100)).max_session_timeout(LONG)
}

/// The defaults, but for the port.
pub fn default_config() -> GatewayConfig {
    GatewayConfig::new().listen((Ipv4Addr::LOCALHOST, 0).into())
}

/// Dropping it stops the gateway, and fails the test if the gateway failed or a task panicked.
pub struct Running {
    pub address: SocketAddr,
    pub status: Status,
    store: String,
    runtime: Runtime,
    task: Option<(oneshot::Sender<()>, JoinHandle<rollkeep::Result<()>>)>,
    panics: Arc<AtomicUsize>,
}

impl Running {
    /// A gateway that serves a new store.
    pub fn start(config: GatewayConfig) -> Result<Self> {
        static STORES: AtomicUsize = AtomicUsize::new(0);
        let store = format!("memory:protocol-{}", STORES.fetch_add(1, Ordering::Relaxed));
        let gateway = Self::on(store, config)?;
        gateway.wait_until_serving()?;
        Ok(gateway)
    }

    /// Another gateway on the same store.
    pub fn standby(&self, config: GatewayConfig) -> Result<Self> {
        Self::on(self.store.clone(), config)
    }

    /// Stops this gateway, and puts in its place a new one that serves the same store.
    pub fn hand_over(&mut self, config: GatewayConfig) -> Result<()> {
        let next = self.standby(config)?;
        self.stop()?;
        *self = next;
        self.wait_until_serving()
    }

    pub fn wait_until_serving(&self) -> Result<()> {
        self.runtime.block_on(soon("the gateway to serve", self.status.serving())).map(drop)
    }

    pub fn stop(&mut self) -> Result<()> {
        let Some((stop, task)) = self.task.take() else { return Ok(()) };
        drop(stop);
        self.runtime.block_on(soon("the gateway to stop", task))???;
        let panics = self.panics.load(Ordering::SeqCst);
        ensure!(panics == 0, "{panics} of the gateway's tasks panicked");
        Ok(())
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::open(self.address)
    }

    /// Connects from another loopback address.
    pub fn connect_from(&self, source: Ipv4Addr) -> Result<Connection> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        let socket = self.runtime.block_on(socket.connect(self.address))?.into_std()?;
        socket.set_nonblocking(false)?;
        Connection::plain(socket)
    }

    /// A new session that does not expire during the test.
    pub fn session(&self) -> Result<Session> {
        self.session_with_timeout(LONG)
    }

    pub fn session_with_timeout(&self, timeout: Duration) -> Result<Session> {
        Session::open(self.address, &Hello::new(timeout))
    }

    /// The same session on a new connection.
    pub fn resume(&self, session: &Session) -> Result<Session> {
        Session::open(self.address, &session.resumption())
    }

    /// Checks that the handshake gets the answer that means "expired", and nothing more.
    pub fn expect_expired(&self, hello: &Hello) -> Result<()> {
        let read_only = hello.read_only.map(|_| false);
        let expired = Grant { timeout_ms: 0, session: 0, password: vec![0; 16], read_only };
        let mut connection = self.connect()?;
        assert_eq!(connection.greet(hello)?, Some(expired));
        connection.expect_closed()
    }

    fn on(store: String, config: GatewayConfig) -> Result<Self> {
        let panics = Arc::<AtomicUsize>::default();
        let count = panics.clone();
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .on_thread_start(move || PANICS.with(|it| drop(it.set(count.clone()))))
            .enable_all()
            .build()?;
        // A busy machine must not cost the gateway its leadership.
        let on_store =
            Config::from(store.as_str()).without_environment().set("session-timeout", "2m");
        let (client, gateway) = runtime.block_on(async {
            anyhow::Ok((Client::connect(on_store).await?, Gateway::bind(config).await?))
        })?;
        let (address, status) = (gateway.local_addr(), gateway.status());
        let (stop, stopped) = oneshot::channel::<()>();
        let task = runtime.spawn(async move {
            gateway.run(&client, async { stopped.await.unwrap_or_default() }).await?;
            client.close().await
        });
        Ok(Self { address, status, store, runtime, task: Some((stop, task)), panics })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.stop().expect("the gateway should end well");
        }
    }
}
