//! The sockets, the timers and the election around the service.

mod connection;
mod election;
mod four_letter_words;
mod listener;
mod statistics;
mod term;
mod tls;

use std::{
    convert::Infallible, fmt, future::pending, io, net::SocketAddr, pin::pin, sync::Arc,
    time::Duration,
};

use rollkeep::{Client, Config, Error, ErrorKind, Result};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{election::Candidate, term::Term};
use crate::config::GatewayConfig;

/// How many connections may wait to be accepted. All the clients come at once after a takeover.
const BACKLOG: u32 = 4096;
/// A standby takes over this long after the serving gateway has died. That must be well within the
/// session timeouts of ZooKeeper's clients.
const STORE_SESSION_TIMEOUT: Duration = Duration::from_secs(6);
const STORE_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A server that speaks ZooKeeper's client protocol and keeps its data in a Rollkeep store.
///
/// Gateways that share a store and a namespace act as one service. One of them serves the clients.
/// The others are standbys: they close each connection, and wait to take over. See the
/// [crate's documentation](crate) for an example.
pub struct Gateway {
    config: Arc<GatewayConfig>,
    accepting: AbortOnDropHandle<Infallible>,
    current: watch::Sender<Option<Arc<Term>>>,
}

/// Tells whether a [`Gateway`] is serving clients. [`Gateway::status`] returns it.
#[derive(Clone)]
pub struct Status(watch::Receiver<Option<Arc<Term>>>);

impl Gateway {
    /// Adds a gateway's defaults to the configuration of the client that you will give to
    /// [`run`](Self::run).
    ///
    /// The defaults are a session timeout of 6 s and a heartbeat every second, so that a standby
    /// takes over soon after a crash. A value that you set in the URL, in a file or in any other
    /// way wins over these defaults.
    pub fn client_config(config: impl Into<Config>) -> Config {
        config.into().default_session(STORE_SESSION_TIMEOUT, STORE_HEARTBEAT_INTERVAL)
    }

    /// Checks the options, reads the TLS files and opens the port. Until you call
    /// [`run`](Self::run), the gateway closes each connection, as a standby does.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::Config`] if an option is invalid, a file cannot be used, or the port
    /// cannot be opened.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call leaves no port open.
    pub async fn bind(config: GatewayConfig) -> Result<Self> {
        config.check()?;
        let tls = tls::acceptor(&config)?;
        let (listener, address) = listen(config.listen).map_err(|cause| {
            Error::new(ErrorKind::Config, format!("cannot listen on {}", config.listen))
                .with_source(cause)
        })?;
        let config = Arc::new(config.listen(address));
        let current = watch::Sender::new(None);
        let accept = listener::accept(listener, tls, config.clone(), current.subscribe());
        Ok(Self { config, accepting: AbortOnDropHandle::new(tokio::spawn(accept)), current })
    }

    /// Returns the address that the gateway listens on. If you asked for port 0, the address has
    /// the port that the system picked.
    pub fn local_addr(&self) -> SocketAddr {
        self.config.listen
    }

    /// Returns a handle that tells whether this gateway is serving clients.
    pub fn status(&self) -> Status {
        Status(self.current.subscribe())
    }

    /// Runs the gateway until `stop` completes. It serves clients whenever no other gateway does.
    ///
    /// When `stop` completes, the gateway answers the requests that it has accepted, closes every
    /// connection, and lets a standby take over. The clients keep their sessions.
    ///
    /// The gateway keeps its data below `/gateway` in the namespace of `client`. Connect that
    /// client with [`client_config`](Self::client_config). This call does not close it.
    ///
    /// # Errors
    ///
    /// An outage of the store is not an error: the gateway waits for the store to return. The call
    /// fails if `client` is closed, if the store denies access, or if the stored data is damaged or
    /// was written in a newer format.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call closes every connection at once, and lets a standby take over. No
    /// acknowledged write is lost.
    pub async fn run(self, client: &Client, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { config, accepting, current } = self;
        let stopping = CancellationToken::new();
        let candidate = Candidate {
            client,
            is_restore_pending: config.restored,
            config,
            current: &current,
            stop: stopping.clone(),
            term: None,
            last_served: None,
        };
        let mut running = pin!(candidate.run());
        let result = tokio::select! {
            result = &mut running => result,
            () = stop => {
                stopping.cancel();
                running.await
            }
        };
        // Waiting makes sure that the port is free when this returns.
        accepting.abort();
        let _ = accepting.await;
        result
    }
}

impl Status {
    /// Returns whether the gateway is serving clients now.
    pub fn is_serving(&self) -> bool {
        self.0.borrow().as_ref().is_some_and(|term| term.is_leader())
    }

    /// Waits until the gateway is serving clients. If the gateway has stopped, this waits for ever.
    ///
    /// # Cancel safety
    ///
    /// The call only waits, so it may be dropped at any time.
    pub async fn serving(&self) {
        let serves = |term: &Option<Arc<Term>>| term.as_ref().is_some_and(|term| term.is_leader());
        if self.0.clone().wait_for(serves).await.is_err() {
            pending().await
        }
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("config", &self.config).finish_non_exhaustive()
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Status").field("is_serving", &self.is_serving()).finish()
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A gateway that restarts must be able to use its port at once. On Windows this option would
    // let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}
