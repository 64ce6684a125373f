//! The sockets, the timers and the election around the service.

mod connection;
mod election;
mod four_letter_words;
mod listener;
mod statistics;
mod term;
mod tls;

use std::{convert::Infallible, fmt, future::pending, io, net::SocketAddr, pin::pin, sync::Arc};

use rollkeep::{Client, Error, ErrorKind, Result};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
};

use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{election::Candidate, term::Term};
use crate::config::Settings;

/// How many connections may wait to be accepted. All the clients come at once after a takeover.
const BACKLOG: u32 = 4096;

/// A server that speaks ZooKeeper's client protocol and keeps its data in a Rollkeep store.
///
/// Several gateways on one store and namespace are one service. One of them serves, and the others
/// stand by and close each connection. See the [crate's documentation](crate) for an example.
pub struct Gateway {
    settings: Arc<Settings>,
    accepting: AbortOnDropHandle<Infallible>,
    current: watch::Sender<Option<Arc<Term>>>,
}

/// Tells whether a [`Gateway`] serves or stands by.
#[derive(Clone)]
pub struct Status(watch::Receiver<Option<Arc<Term>>>);

impl Gateway {
    /// Checks the settings, reads the TLS files and opens the port. Until
    /// [`run`](Self::run) is called, the gateway closes each connection, as a standby does.
    ///
    /// Fails as [`Config`](ErrorKind::Config) if any of that cannot be done.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call leaves no port open.
    pub async fn bind(settings: Settings) -> Result<Self> {
        settings.check()?;
        let tls = tls::acceptor(&settings)?;
        let (listener, address) = listen(settings.listen).map_err(|cause| {
            Error::new(ErrorKind::Config, format!("cannot listen on {}", settings.listen))
                .with_source(cause)
        })?;
        let settings = Arc::new(settings.listen(address));
        let current = watch::Sender::new(None);
        let accept = listener::accept(listener, tls, settings.clone(), current.subscribe());
        Ok(Self { settings, accepting: AbortOnDropHandle::new(tokio::spawn(accept)), current })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.settings.listen
    }

    /// A handle that tells whether this gateway serves.
    pub fn status(&self) -> Status {
        Status(self.current.subscribe())
    }

    /// Serves or stands by until `stop` completes. It then sends the answers that are due, closes
    /// every connection and hands over to the next gateway. The clients' sessions go on there.
    ///
    /// The data is kept below `/gateway` in the client's namespace. The client should have the
    /// [`STORE_SESSION_TIMEOUT`](crate::STORE_SESSION_TIMEOUT), and is not closed.
    ///
    /// It waits through an outage of the store. It fails if the client has ended, if the store
    /// refuses it, or if the stored data is damaged or has a newer format.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call closes every connection at once, and hands over in the background. No
    /// acknowledged write is lost.
    pub async fn run(self, client: &Client, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { settings, accepting, current } = self;
        let stopping = CancellationToken::new();
        let candidate = Candidate {
            client,
            is_restore_pending: settings.restored,
            settings,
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
    /// Whether the gateway answers clients now.
    pub fn is_serving(&self) -> bool {
        self.0.borrow().as_ref().is_some_and(|term| term.is_leader())
    }

    /// Waits until the gateway serves. It never completes once the gateway has ended.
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
        f.debug_struct("Gateway").field("settings", &self.settings).finish_non_exhaustive()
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
