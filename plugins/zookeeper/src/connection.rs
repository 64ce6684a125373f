//! A connection to one member, which opens the session or takes it over from the last connection.
//!
//! The driver's own reconnecting is not used. It backs off for a large part of the timeout, gives
//! up on a session that the server may still have, and cannot be stopped.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    pin::pin,
    sync::{Arc, OnceLock},
    task::Poll,
    time::Duration,
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use rollkeep_api::{Error, ErrorKind, Host, Key, Result, Setting, Settings};
use rollkeep_ensemble::{
    Dial, Tls,
    zookeeper::{DEFAULT_PORT, digest, tls_options},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use zookeeper_client::{
    Client, Connector, EventType, MultiReadResult, SessionInfo, SessionState, Stat, WatchedEvent,
};

use crate::{
    access::{AclPolicy, Choice},
    account,
    driver::{StopGuard, catching_tasks, drive},
    error::{self, DriverError},
    layout::{Layout, Node},
};

pub(crate) type MemberConnection = rollkeep_ensemble::MemberConnection<Connection>;
pub(crate) type ClusterConnection = rollkeep_ensemble::ClusterConnection<Dialer>;

pub(crate) struct Dialer {
    settings: Settings,
    layout: Arc<Layout>,
    digests: Mutex<BTreeSet<String>>,
    algorithm: Choice,
    /// The session and its timeout, once there is one.
    session: OnceLock<(SessionInfo, Duration)>,
}

impl Dialer {
    pub fn new(settings: &Settings, layout: Arc<Layout>) -> Self {
        Self {
            settings: settings.clone(),
            layout,
            digests: Mutex::default(),
            algorithm: Choice::default(),
            session: OnceLock::new(),
        }
    }

    /// The present digest and the session's earlier ones, which its znodes are still bound to.
    fn digests(&self) -> Result<BTreeSet<String>> {
        let present = digest(&self.settings)?;
        let mut digests = self.digests.lock();
        digests.extend(present);
        Ok(digests.clone())
    }

    fn connector(&self, digests: &BTreeSet<String>, tls: Option<&Tls>) -> Result<Connector> {
        let timeout = self.settings.duration(&Setting::SESSION_TIMEOUT)?;
        let silence = self.settings.duration(&Setting::CONNECTION_TIMEOUT)?.min(timeout * 2 / 5);
        let mut connector = Client::connector()
            .with_session_timeout(timeout.min(Duration::from_millis(i32::MAX as u64)))
            .with_connection_timeout(silence)
            .with_fail_eagerly();
        if let Some((session, _)) = self.session.get() {
            connector = connector.with_session(session.clone());
        }
        for digest in digests {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        if let Some(tls) = tls {
            connector = connector.with_tls(tls_options(tls)?);
        }
        Ok(connector)
    }
}

impl Dial for Dialer {
    type Connection = Connection;

    const PORT: u16 = DEFAULT_PORT;
    /// A server answers this command even if it has no quorum, or does not allow the command. A
    /// TLS port waits for five bytes before it hangs up.
    const GREETING: &[u8] = b"srvr\n";

    fn tls(&self) -> Result<Option<Tls>> {
        Tls::load(&self.settings)
    }

    async fn dial(
        &self,
        member: &Host,
        tls: Option<&Tls>,
        broken: CancellationToken,
    ) -> Result<Connection> {
        let address = member.address(Self::PORT);
        let target = format!("{}://{address}", if tls.is_some() { "tcp+tls" } else { "tcp" });
        let digests = self.digests()?;
        let readers = account::readers(&self.settings)?;
        let has_certificate = tls.is_some_and(|tls| tls.identity.is_some());
        let (connected, tasks) =
            catching_tasks(self.connector(&digests, tls)?.connect(&target)).await;
        let client = connected.map_err(|cause| error::of_dial(cause, &address))?;
        let (end_requested, is_driven) = (CancellationToken::new(), Arc::new(Mutex::new(true)));
        let stop_guard = StopGuard { is_driven: is_driven.clone(), broken: broken.clone() };
        let driver = tokio::spawn(drive(tasks, client.clone(), end_requested.clone(), stop_guard));
        let connection = Connection {
            driver: Mutex::new(Some(AbortOnDropHandle::new(driver))),
            client,
            layout: self.layout.clone(),
            access: AclPolicy::new(&digests, &readers, has_certificate, self.algorithm.clone()),
            end_requested,
            is_driven,
            broken,
        };
        let (session, timeout) = (connection.client.session(), connection.client.session_timeout());
        if timeout < self.session.get_or_init(|| (session.clone(), timeout)).1 {
            let message =
                format!("{address} grants a shorter session timeout than the previous server");
            return Err(Error::new(ErrorKind::SessionExpired, message));
        }
        // This member may be behind the last one.
        connection.sync().await?;
        Ok(connection)
    }
}

/// The driver sends a request when its method is called, and the server answers in order.
pub(crate) struct Connection {
    driver: Mutex<Option<AbortOnDropHandle<()>>>,
    pub client: Client,
    pub layout: Arc<Layout>,
    pub access: AclPolicy,
    end_requested: CancellationToken,
    is_driven: Arc<Mutex<bool>>,
    pub broken: CancellationToken,
}

impl Connection {
    /// Makes the requests that are sent after this call see all that the leader has committed.
    pub fn sync(&self) -> impl Future<Output = Result<()>> + Send + '_ {
        let synced = self.client.sync("/");
        async { synced.await.map_err(error::of_read) }
    }

    /// Reads znodes, all at one instant.
    pub async fn nodes<P: AsRef<str>>(
        &self,
        paths: impl IntoIterator<Item = P>,
    ) -> Result<Vec<Option<Node>>> {
        let mut reader = self.client.new_multi_reader();
        let paths: Vec<P> = paths.into_iter().collect();
        for path in &paths {
            reader.add_get_data(path.as_ref()).map_err(error::of_read)?;
        }
        let node = |(result, path): (_, P)| match result {
            MultiReadResult::Data { data, stat } => Ok(Some(Node { data: data.into(), stat })),
            other => missing(other, path.as_ref()).map(|()| None),
        };
        reader.commit().await.map_err(error::of_read)?.into_iter().zip(paths).map(node).collect()
    }

    /// Reads the `Stat`s of znodes, one after the other in this order.
    pub async fn stats<P: AsRef<str>>(&self, paths: &[P]) -> Result<Vec<Option<Stat>>> {
        let reads = paths.iter().map(|path| {
            let (path, stat) = (path.as_ref(), self.client.check_stat(path.as_ref()));
            async move { stat.await.map_err(|cause| error::of_znode(cause, path)) }
        });
        try_join_all(reads).await
    }

    /// The children of these znodes, with `None` for each that is not a key.
    pub async fn children(&self, parents: &[Key]) -> Result<Vec<Option<Key>>> {
        let mut reader = self.client.new_multi_reader();
        for parent in parents {
            reader.add_get_children(parent.as_str()).map_err(error::of_read)?;
        }
        let mut keys = Vec::new();
        for (parent, result) in parents.iter().zip(reader.commit().await.map_err(error::of_read)?) {
            let MultiReadResult::Children { children } = result else {
                missing(result, parent.as_str())?;
                continue;
            };
            let prefix = parent.prefix();
            keys.extend(children.iter().map(|it| self.layout.key(&format!("{prefix}{it}"))));
        }
        Ok(keys)
    }

    /// Waits for a watcher's next event on a znode. Returns `None` once the connection is gone.
    pub async fn event(&self, changed: impl Future<Output = WatchedEvent>) -> Option<WatchedEvent> {
        let mut changed = pin!(changed);
        // A watcher panics if it is polled after its driver was dropped, as a runtime's shutdown
        // may do on another thread.
        let event = poll_fn(|cx| {
            let is_driven = self.is_driven.lock();
            if *is_driven { changed.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) }
        });
        event.await.filter(|event| event.event_type != EventType::Session)
    }

    /// Ends the session once this value is dropped. The future waits for the server's answer.
    pub fn end_session(&self) -> impl Future<Output = Result<()>> + use<> {
        self.end_requested.cancel();
        let (driver, state) = (self.driver.lock().take(), self.client.state_watcher());
        async move {
            if let Some(driver) = driver {
                let _ = driver.await;
            }
            match state.peek_state() {
                SessionState::Closed => Ok(()),
                _ => Err(Error::new(ErrorKind::Unavailable, "the connection was lost")),
            }
        }
    }
}

/// Fails unless the result says that there is no such znode.
fn missing(result: MultiReadResult, path: &str) -> Result<()> {
    match result {
        MultiReadResult::Error { err: DriverError::NoNode } => Ok(()),
        MultiReadResult::Error { err } => Err(error::of_znode(err, path)),
        _ => Err(Error::new(ErrorKind::Store, "ZooKeeper's reply does not match the request")),
    }
}
