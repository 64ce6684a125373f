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

use crate::{diagnosis::diagnose, member_connection::MemberConnection, tls::Tls};

/// The first timeout for connecting to one member. It is short because a ZooKeeper server that is
/// still starting may accept a connection and never respond on it.
const FIRST_MEMBER_TIMEOUT: Duration = Duration::from_secs(1);

/// How to connect to one member of a store.
pub trait Dial: Send + Sync + 'static {
    /// A connection on which the member has answered.
    type Connection: Send + Sync + 'static;

    /// The port to use for a host that is given without one.
    const PORT: u16;
    /// Harmless bytes that a member answers on a port without TLS.
    const GREETING: &[u8];

    /// Reads the TLS files again. Returns `None` if TLS is off.
    fn tls(&self) -> Result<Option<Tls>>;

    /// Connects. The connection cancels `broken` if it finds itself dead.
    fn dial(
        &self,
        member: &Host,
        tls: Option<&Tls>,
        broken: CancellationToken,
    ) -> impl Future<Output = Result<Self::Connection>> + Send;
}

/// One round of connection attempts. Callers share it, so it continues if one caller stops waiting.
type Round<C> = Shared<BoxFuture<'static, Result<Arc<MemberConnection<C>>>>>;

/// A session's connection to a cluster. It holds one [`MemberConnection`] at a time, and replaces a
/// broken one by connecting to the next member that responds.
pub struct ClusterConnection<D: Dial> {
    connector: Arc<Connector<D>>,
    round: Mutex<Option<Round<D::Connection>>>,
}

struct Connector<D> {
    dialer: D,
    members: Vec<Host>,
    next: AtomicUsize,
    /// The longest that a round takes.
    connection_timeout: Duration,
    /// The timeout for the next attempt. It doubles after each attempt that times out, until one
    /// succeeds.
    member_timeout: Mutex<Duration>,
    /// The longest wait for one member, which must not use up the session's timeout.
    longest_member_timeout: Duration,
    closed: CancellationToken,
}

impl<D: Dial> ClusterConnection<D> {
    /// Creates the value without connecting. The first attempt goes to a random member, which
    /// spreads the clients over the cluster.
    pub fn new(dialer: D, members: Vec<Host>, settings: &Settings) -> Result<Self> {
        let connector = Connector {
            dialer,
            next: AtomicUsize::new(fastrand::usize(..members.len().max(1))),
            members,
            connection_timeout: settings.duration(&Setting::CONNECTION_TIMEOUT)?,
            member_timeout: Mutex::new(FIRST_MEMBER_TIMEOUT),
            longest_member_timeout: settings.duration(&Setting::SESSION_TIMEOUT)? * 2 / 3,
            closed: CancellationToken::new(),
        };
        Ok(Self { connector: Arc::new(connector), round: Mutex::new(None) })
    }

    /// Returns the current connection, or opens a new one if it is broken.
    pub async fn connection(&self) -> Result<Arc<MemberConnection<D::Connection>>> {
        let ended = || Error::new(ErrorKind::SessionExpired, "the session was closed");
        let round = {
            let mut slot = self.round.lock();
            if self.connector.closed.is_cancelled() {
                return Err(ended());
            }
            match slot.as_ref().and_then(Shared::peek) {
                Some(Ok(connection)) if !connection.broken().is_cancelled() => {
                    return Ok(connection.clone());
                }
                Some(_) => *slot = None,
                None => {}
            }
            slot.get_or_insert_with(|| self.connector.clone().dial_any().boxed().shared()).clone()
        };
        self.connector.closed.run_until_cancelled(round).await.unwrap_or_else(|| Err(ended()))
    }

    /// Returns a guard. Dropping it breaks the current connection and prevents new ones.
    pub fn close_on_drop(&self) -> impl Send + '_ {
        Closing(self)
    }

    fn close(&self) {
        self.connector.closed.cancel();
        *self.round.lock() = None;
    }
}

impl<D: Dial> Connector<D> {
    /// Tries each member. If an attempt timed out, it tries them all again with a longer timeout.
    async fn dial_any(self: Arc<Self>) -> Result<Arc<MemberConnection<D::Connection>>> {
        let tls = self.dialer.tls()?;
        let deadline = Instant::now() + self.connection_timeout;
        let mut failure = Error::new(ErrorKind::Unavailable, "no member is configured");
        loop {
            let mut may_be_slow = false;
            for _ in &self.members {
                let index = self.next.fetch_add(1, Ordering::Relaxed) % self.members.len();
                let member = &self.members[index];
                let member_timeout = (*self.member_timeout.lock()).min(self.longest_member_timeout);
                let limit = deadline.min(Instant::now() + member_timeout);
                let error = match timeout_at(limit, self.dial(member, tls.as_ref())).await {
                    Ok(Ok(connection)) => {
                        *self.member_timeout.lock() = FIRST_MEMBER_TIMEOUT;
                        return Ok(Arc::new(connection));
                    }
                    Ok(Err(error)) if error.kind() == ErrorKind::SessionExpired => {
                        return Err(error);
                    }
                    Ok(Err(error)) => error,
                    Err(_) => {
                        *self.member_timeout.lock() = member_timeout * 2;
                        may_be_slow |= member_timeout < self.longest_member_timeout;
                        let address = member.address(D::PORT);
                        Error::new(ErrorKind::Unavailable, format!("{address} did not answer"))
                    }
                };
                tracing::debug!(%member, %error, "cannot connect");
                // Prefer a member's refusal to another member's timeout, because it explains more.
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

    async fn dial(
        &self,
        member: &Host,
        tls: Option<&Tls>,
    ) -> Result<MemberConnection<D::Connection>> {
        let broken = self.closed.child_token();
        match self.dialer.dial(member, tls, broken.clone()).await {
            Ok(connection) => {
                tracing::debug!(%member, "connected");
                Ok(MemberConnection::new(connection, broken))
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

impl<D: Dial> Drop for ClusterConnection<D> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<D: Dial> fmt::Debug for ClusterConnection<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterConnection")
            .field("members", &self.connector.members)
            .finish_non_exhaustive()
    }
}

struct Closing<'a, D: Dial>(&'a ClusterConnection<D>);

impl<D: Dial> Drop for Closing<'_, D> {
    fn drop(&mut self) {
        self.0.close();
    }
}
