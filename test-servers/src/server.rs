use std::{fmt::Display, fs, net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Daemon, Kind, Port, Sandbox, sandbox::copy_folder};

/// The SQL database in [`Server::url`].
pub const DATABASE: &str = "rollkeep";
/// The SQL account in [`Server::url`]. It has every right in [`DATABASE`], and none elsewhere.
pub const USER: &str = "rollkeep";
/// The SQL account in [`Server::admin_url`], which has every right.
pub const ADMIN: &str = "admin";
/// The password of both accounts.
pub const PASSWORD: &str = "test-s3cret";

/// A server before its first start. Its folder and ports are already known.
#[derive(Debug)]
pub struct Setup {
    pub(crate) kind: Kind,
    pub(crate) port: Port,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) java_options: Vec<String>,
    pub(crate) durable: bool,
    peer_port: Port,
    sandbox: Sandbox,
}

impl Setup {
    /// Claims a folder and ports.
    pub fn new(kind: Kind) -> Result<Self> {
        let sandbox =
            if kind == Kind::Postgres { Sandbox::unprivileged() } else { Sandbox::new() }?;
        let (port, peer_port) = (Port::free()?, Port::free()?);
        let (options, java_options) = Default::default();
        Ok(Self { kind, port, options, java_options, durable: false, peer_port, sandbox })
    }

    /// Adds `--name=value` to the command line, or `name=value` to `zoo.cfg`. The last one wins.
    #[must_use]
    pub fn option(mut self, name: &str, value: impl Display) -> Self {
        self.options.push((name.to_owned(), value.to_string()));
        self
    }

    /// Sets a system property of ZooKeeper's JVM. An [`option`](Self::option) can set only those
    /// whose names start with `zookeeper.`.
    #[must_use]
    pub fn java_property(mut self, name: &str, value: impl Display) -> Self {
        self.java_options.push(format!("-D{name}={value}"));
        self
    }

    /// Gives ZooKeeper TTL nodes, and makes it look for expired ones ten times a second. It looks for
    /// empty containers just as often. Other servers are not affected.
    #[must_use]
    pub fn with_ttl_nodes(self) -> Self {
        self.java_property("zookeeper.extendedTypesEnabled", true)
            .java_property("znode.container.checkIntervalMs", 100)
    }

    /// Sets the largest heap of ZooKeeper's JVM.
    #[must_use]
    pub fn java_heap(mut self, megabytes: u32) -> Self {
        self.java_options.push(format!("-Xmx{megabytes}m"));
        self
    }

    /// Flushes each commit to the disk, and otherwise favours speed over a quick start, as in
    /// production. Without it, data survives a killed server but not a power cut.
    #[must_use]
    pub fn durable(self) -> Self {
        Self { durable: true, ..self }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// A second free address, on which etcd listens for its peers.
    pub fn peer_address(&self) -> SocketAddr {
        self.peer_port.address()
    }

    /// The server's folder and process group.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The folder of the data. If it exists before the first start, it is used as it is.
    pub fn data(&self) -> PathBuf {
        self.sandbox.path("data")
    }

    /// Starts the server and waits until it serves.
    pub fn start(self) -> Result<Server> {
        let server = self.spawn()?;
        server.wait_until_ready()?;
        Ok(server)
    }

    /// Starts the server without waiting, as the members of a cluster need.
    pub fn spawn(self) -> Result<Server> {
        if !self.data().exists() {
            self.initialise()?;
        }
        let server = Server { daemon: Mutex::new(None), setup: self };
        if server.kind() != Kind::Sqlite {
            server.spawn()?;
        }
        Ok(server)
    }
}

/// A store for tests. SQLite has no process, so it cannot be stopped, started or backed up.
#[derive(Debug)]
pub struct Server {
    daemon: Mutex<Option<Daemon>>,
    setup: Setup,
}

/// A copy of a server's data.
#[derive(Debug)]
pub struct Backup(TempDir);

impl Server {
    /// Starts a server with the usual options. [`Setup`] gives others.
    pub fn start(kind: Kind) -> Result<Self> {
        Setup::new(kind)?.start()
    }

    /// What kind of store it is.
    pub fn kind(&self) -> Kind {
        self.setup.kind
    }

    /// Its folder and ports.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Where clients connect; `None` for SQLite.
    pub fn address(&self) -> Option<SocketAddr> {
        (self.kind() != Kind::Sqlite).then(|| self.setup.address())
    }

    /// The URL for a client, with no query.
    pub fn url(&self) -> String {
        self.url_at(self.setup.address())
    }

    /// The URL for a client that comes through another address, such as a proxy's.
    pub fn url_at(&self, address: impl Display) -> String {
        self.url_for(USER, address)
    }

    /// The URL with the [`ADMIN`] account, where the store has accounts.
    pub fn admin_url(&self) -> String {
        self.url_for(ADMIN, self.setup.address())
    }

    fn url_for(&self, user: &str, address: impl Display) -> String {
        let sql = |scheme| format!("{scheme}://{user}:{PASSWORD}@{address}/{DATABASE}");
        match self.kind() {
            Kind::Sqlite => format!("sqlite:{}", self.setup.data().join("registry.db").display()),
            Kind::Postgres => sql("postgres"),
            Kind::MariaDb | Kind::MySql => sql("mysql"),
            Kind::ZooKeeper | Kind::Etcd => format!("{}://{address}", self.kind()),
        }
    }

    /// What the running server has printed since it started.
    pub fn log(&self) -> String {
        self.daemon.lock().as_ref().map(Daemon::log).unwrap_or_default()
    }

    /// The id of its main process, while it runs.
    pub fn process_id(&self) -> Option<u32> {
        self.daemon.lock().as_ref().map(Daemon::id)
    }

    /// Shuts it down in good order.
    pub fn stop(&self) -> Result<()> {
        self.end(self.setup.stop_signal())
    }

    /// Ends it as a crash would.
    pub fn kill(&self) -> Result<()> {
        self.end(self.setup.crash_signal())
    }

    /// Sends a signal to its main process.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.daemon.lock().as_mut().context("the server is not running")?.signal(signal)
    }

    /// Stops it if it runs, starts it on the same port and data, and waits until it serves.
    pub fn restart(&self) -> Result<()> {
        self.spawn()?;
        self.wait_until_ready()
    }

    /// Like [`restart`](Self::restart), without the wait.
    pub fn spawn(&self) -> Result<()> {
        self.stop()?;
        let daemon = self.setup.sandbox.spawn(&mut self.setup.command()?, "server.log")?;
        *self.daemon.lock() = Some(daemon);
        Ok(())
    }

    /// Waits until it serves.
    pub fn wait_until_ready(&self) -> Result<()> {
        let wait = |daemon: &mut Daemon| daemon.wait_until(|log| self.setup.is_ready(log));
        let ready = self.daemon.lock().as_mut().map_or(Ok(()), wait);
        ready.with_context(|| format!("starting {}", self.kind()))
    }

    /// Stops it, copies its data, and starts it again.
    pub fn backup(&self) -> Result<Backup> {
        self.stop()?;
        let backup = Backup(TempDir::new_in(self.setup.sandbox.path(""))?);
        fs::remove_dir(backup.0.path())?;
        copy_folder(&self.setup.sandbox, &self.setup.data(), backup.0.path())?;
        self.restart().map(|()| backup)
    }

    /// Kills it, puts the backup in place of its data, and starts it again.
    pub fn restore(&self, backup: &Backup) -> Result<()> {
        self.kill()?;
        fs::remove_dir_all(self.setup.data())?;
        copy_folder(&self.setup.sandbox, backup.0.path(), &self.setup.data())?;
        self.restart()
    }

    fn end(&self, signal: Signal) -> Result<()> {
        let Some(mut daemon) = self.daemon.lock().take() else { return Ok(()) };
        daemon.signal(Signal::CONT)?;
        daemon.end(signal)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

static SHARED: [Mutex<Option<Arc<Server>>>; Kind::ALL.len()] = [const { Mutex::new(None) }; _];

/// The process's one server of this kind, started on first use, for tests that leave it running
/// and keep to a namespace of their own. It is set up [`with_ttl_nodes`](Setup::with_ttl_nodes).
pub fn shared(kind: Kind) -> Result<Arc<Server>> {
    let mut slot = SHARED[kind as usize].lock();
    match &*slot {
        Some(server) => Ok(server.clone()),
        None => Ok(slot.insert(Arc::new(Setup::new(kind)?.with_ttl_nodes().start()?)).clone()),
    }
}

pub(crate) fn end_shared() {
    SHARED.iter().for_each(|slot| *slot.lock() = None);
}
