use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use rollkeep_api::{Error, ErrorKind, Host, Result, Setting, Settings};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{diagnosis::diagnose, member_connection::Line, tls::Tls};

/// How long a member has at first. It is short because a ZooKeeper server that is still starting
/// may accept a connection and never answer on it.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

/// How to connect to one member of a store.
pub trait Dial: Send + Sync + 'static {
    /// A connection on which the member has answered.
    type Connection: Send + Sync + 'static;

    /// The port of a host that has none.
    const PORT: u16;
    /// Harmless bytes that a member answers on a port without TLS.
    const GREETING: &[u8];

    /// The TLS files as they are now.
    fn tls(&self) -> Result<Option<Tls>>;

    /// Connects. The connection cancels `broken` if it finds itself dead.
    fn dial(
        &self,
        member: &Host,
        tls: Option<&Tls>,
        broken: CancellationToken,
    ) -> impl Future<Output = Result<Self::Connection>> + Send;
}

/// A round of dialling. It is shared, so it goes on where a caller that gave up left it.
type Round<C> = Shared<BoxFuture<'static, Result<Arc<Line<C>>>>>;

/// A session's way to its cluster: one [`Line`] at a time, each to the next member that answers.
pub struct Link<D: Dial> {
    cluster: Arc<Cluster<D>>,
    round: Mutex<Option<Round<D::Connection>>>,
}

struct Cluster<D> {
    dialer: D,
    members: Vec<Host>,
    next: AtomicUsize,
    /// The longest that a round takes.
    connection_timeout: Duration,
    /// How long the next member has. Each silence doubles it, until one answers.
    patience: Mutex<Duration>,
    /// The longest wait for one member, which must not use up the session's timeout.
    longest_patience: Duration,
    closed: CancellationToken,
}

impl<D: Dial> Link<D> {
    /// A link that is not yet connected. It starts at a random member, which spreads the clients.
    pub fn new(dialer: D, members: Vec<Host>, settings: &Settings) -> Result<Self> {
        let cluster = Cluster {
            dialer,
            next: AtomicUsize::new(fastrand::usize(..members.len().max(1))),
            members,
            connection_timeout: settings.duration(&Setting::CONNECTION_TIMEOUT)?,
            patience: Mutex::new(FIRST_PATIENCE),
            longest_patience: settings.duration(&Setting::SESSION_TIMEOUT)? * 2 / 3,
            closed: CancellationToken::new(),
        };
        Ok(Self { cluster: Arc::new(cluster), round: Mutex::new(None) })
    }

    /// The present line, or a new one if it is broken.
    pub async fn line(&self) -> Result<Arc<Line<D::Connection>>> {
        let ended = || Error::new(ErrorKind::SessionExpired, "the session was closed");
        let round = {
            let mut slot = self.round.lock();
            if self.cluster.closed.is_cancelled() {
                return Err(ended());
            }
            match slot.as_ref().and_then(Shared::peek) {
                Some(Ok(line)) if !line.broken().is_cancelled() => return Ok(line.clone()),
                Some(_) => *slot = None,
                None => {}
            }
            slot.get_or_insert_with(|| self.cluster.clone().dial_any().boxed().shared()).clone()
        };
        self.cluster.closed.run_until_cancelled(round).await.unwrap_or_else(|| Err(ended()))
    }

    /// Closes the link when the value is dropped: the line breaks, and no other is dialled.
    pub fn close_on_drop(&self) -> impl Send + '_ {
        Closing(self)
    }

    fn close(&self) {
        self.cluster.closed.cancel();
        *self.round.lock() = None;
    }
}

impl<D: Dial> Cluster<D> {
    /// Tries each member, and all again while any stays silent.
    async fn dial_any(self: Arc<Self>) -> Result<Arc<Line<D::Connection>>> {
        let tls = self.dialer.tls()?;
        let deadline = Instant::now() + self.connection_timeout;
        let mut failure = Error::new(ErrorKind::Unavailable, "no member is configured");
        loop {
            let mut may_be_slow = false;
            for _ in &self.members {
                let index = self.next.fetch_add(1, Ordering::Relaxed) % self.members.len();
                let member = &self.members[index];
                let patience = (*self.patience.lock()).min(self.longest_patience);
                let limit = deadline.min(Instant::now() + patience);
                let error = match timeout_at(limit, self.dial(member, tls.as_ref())).await {
                    Ok(Ok(line)) => {
                        *self.patience.lock() = FIRST_PATIENCE;
                        return Ok(Arc::new(line));
                    }
                    Ok(Err(error)) if error.kind() == ErrorKind::SessionExpired => {
                        return Err(error);
                    }
                    Ok(Err(error)) => error,
                    Err(_) => {
                        *self.patience.lock() = patience * 2;
                        may_be_slow |= patience < self.longest_patience;
                        let address = member.address(D::PORT);
                        Error::new(ErrorKind::Unavailable, format!("{address} did not answer"))
                    }
                };
                tracing::debug!(%member, %error, "cannot connect");
                // One member's refusal says more than another's silence.
                if failure.kind() == ErrorKind::Unavailable {
                    failure = error;
                }
                if Instant::now() >= deadline {
                    return Err(failure);
                }
            }
            if !may_be_slow || failure.kind() != ErrorKind::Unavailable {
                return Err(failure);
            }
        }
    }

    async fn dial(&self, member: &Host, tls: Option<&Tls>) -> Result<Line<D::Connection>> {
        let broken = self.closed.child_token();
        match self.dialer.dial(member, tls, broken.clone()).await {
            Ok(connection) => {
                tracing::debug!(%member, "connected");
                Ok(Line::new(connection, broken))
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                Err(diagnose(member, &member.address(D::PORT), tls, D::GREETING)
                    .await
                    .unwrap_or(error))
            }
            Err(error) => Err(error),
        }
    }
}

impl<D: Dial> Drop for Link<D> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<D: Dial> fmt::Debug for Link<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("members", &self.cluster.members).finish_non_exhaustive()
    }
}

struct Closing<'a, D: Dial>(&'a Link<D>);

impl<D: Dial> Drop for Closing<'_, D> {
    fn drop(&mut self) {
        self.0.close();
    }
}
