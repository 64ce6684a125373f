use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryFutureExt, future::ready, stream};
use parking_lot::Mutex;
use rollkeep_api::{
    Access, Bytes, Changes, Commit, Condition, Depth, Entry, Error, ErrorKind, Host, Key, Outcome,
    Pages, Registry, Result, Session, SessionAges, SessionId, Settings, Ticket, TicketKind,
    Version, Watch, Write, async_trait,
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    ages,
    cleanup_queue::CleanupQueue,
    commit::Committer,
    connection::{ClusterConnection, Dialer},
    ephemerals::Ephemerals,
    error::{self, DriverError},
    guards,
    latest_version::latest_version,
    layout::{self, Layout, Node, TICKET_PREFIX},
    listing::{self, Walk},
    multi::{self, ANY, Applied, Step},
    plan::EphemeralKind,
    session_timer::{self, Deadline},
    tickets, watch,
};

/// One ZooKeeper session.
pub(crate) struct ZooKeeperSession {
    cluster: Arc<ClusterConnection>,
    session: Session,
    access: Access,
    committer: Committer,
    ephemerals: Ephemerals,
    cleanup: Arc<CleanupQueue>,
    deadline: Arc<Deadline>,
    timer: AbortOnDropHandle<()>,
}

impl ZooKeeperSession {
    pub async fn open(members: Vec<Host>, settings: &Settings, access: Access) -> Result<Self> {
        let dialer = Dialer::new(settings, Arc::new(Layout::new(settings)?));
        let cluster = Arc::new(ClusterConnection::new(dialer, members, settings)?);
        let connection = cluster.connection().await?;
        match access {
            Access::ReadWrite => guards::install(&connection).await?,
            Access::ReadOnly => guards::check_readable(&connection).await?,
        }
        let id = layout::session_id(connection.client.session_id().0);
        let session = Session::new(id, connection.client.session_timeout());
        let cleanup = Arc::new(CleanupQueue::new(access));
        let deadline = Arc::new(Mutex::new(Some(Instant::now() + session.timeout)));
        let timer = tokio::spawn(session_timer::run(
            cluster.clone(),
            cleanup.clone(),
            deadline.clone(),
            session.timeout,
        ));
        let (committer, timer) = (Committer::default(), AbortOnDropHandle::new(timer));
        let ephemerals = Ephemerals::new(guards::session_node(&connection));
        Ok(Self { cluster, session, access, committer, ephemerals, cleanup, deadline, timer })
    }

    async fn apply(&self, commit: &Commit, kind: EphemeralKind) -> Result<Outcome<Applied>> {
        self.access.check_writable()?;
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(Some(commit)).await?;
        let _counted = self.ephemerals.admit(&connection, commit, kind).await?;
        let outcome = self.committer.commit(&connection, commit, kind).await?;
        let deletes = commit.writes.iter().filter(|write| matches!(write, Write::Delete(_)));
        deletes.for_each(|delete| self.cleanup.note_gone(delete.key()));
        Ok(outcome)
    }

    fn pages(&self, walk: Walk) -> Pages<'_> {
        let pages = stream::try_unfold(walk, move |mut walk| async move {
            if walk.is_finished() {
                return Ok(None);
            }
            let connection = self.cluster.connection().await?;
            let _room = connection.admit(None).await?;
            Ok(walk.entries(&connection, &self.cleanup).await?.map(|page| (page, walk)))
        });
        pages.boxed()
    }
}

#[async_trait]
impl Registry for ZooKeeperSession {
    fn session(&self) -> Session {
        self.session
    }

    async fn heartbeat(&self) -> Result<()> {
        match &mut *self.deadline.lock() {
            Some(deadline) => *deadline = Instant::now() + self.session.timeout,
            None => return Err(Error::new(ErrorKind::SessionExpired, "the session has expired")),
        }
        let connection = self.cluster.connection().await?;
        if self.access == Access::ReadOnly {
            return connection.sync().await;
        }
        // A member answers a read by itself, and a deposed leader a sync. A multi needs a quorum,
        // even one that fails.
        let check = [Step::Check(guards::session_node(&connection), ANY)];
        multi::send(&connection, &check).await.map(drop).map_err(Error::unknown_as_unavailable)
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(None).await?;
        let (synced, read) = (connection.sync(), connection.client.get_data(key.as_str()));
        let read = read.await;
        synced.await?;
        match read {
            Ok((data, stat)) => Ok(Node { data: data.into(), stat }.entry(key)),
            Err(DriverError::NoNode) => Ok(None),
            Err(cause) => Err(error::of_znode(cause, key.as_str())),
        }
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        self.pages(Walk::fresh(under, depth))
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        let outcome = self.apply(&commit, EphemeralKind::SessionKey).await?;
        Ok(outcome.map(|applied| layout::version(applied.zxid)))
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        watch::watch(self.cluster.connection().await?, watch).await
    }

    async fn close(&self) -> Result<()> {
        self.timer.abort();
        session_timer::end(&self.cluster, &self.cleanup).await
    }

    async fn children(&self, under: &Key) -> Result<BTreeSet<String>> {
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(None).await?;
        listing::children(&connection, &self.cleanup, under).await
    }

    async fn enqueue(&self, ticket: &Ticket, conditions: Vec<Condition>) -> Result<Outcome<Entry>> {
        ticket.key(TICKET_PREFIX, "-0000000000")?;
        let stem = ticket.key(TICKET_PREFIX, "-")?;
        let write = Write::PutEphemeral(stem.clone(), ticket.value.clone());
        let outcome = self.apply(&Commit::new(conditions, [write]), EphemeralKind::Ticket).await?;
        Ok(outcome.map(|Applied { zxid, created }| {
            let key = Key::from_store(&created).unwrap_or(stem);
            Entry::new(key, ticket.value.clone(), layout::version(zxid))
                .with_owner(Some(self.session.id))
        }))
    }

    fn ticket_kind(&self, entry: &Entry) -> Option<TicketKind> {
        layout::ticket_kind(entry.key.name())
    }

    fn list_tickets<'a>(&'a self, lock: &'a Key, last: &'a Entry) -> Pages<'a> {
        let pages = async move {
            let connection = self.cluster.connection().await?;
            let _room = connection.admit(None).await?;
            let (last, ahead) = tickets::list_names(&connection, lock, last).await?;
            Ok(stream::once(ready(Ok(Vec::from_iter(last)))).chain(self.pages(Walk::over(ahead))))
        };
        pages.try_flatten_stream().boxed()
    }

    async fn watch_ticket(&self, watch: Watch) -> Result<Changes> {
        tickets::watch(self.cluster.connection().await?, watch.key).await
    }

    async fn put_with_ttl(
        &self,
        key: &Key,
        value: Bytes,
        ttl: Duration,
        conditions: Vec<Condition>,
    ) -> Result<Outcome> {
        let commit = Commit::new(conditions, [Write::PutEphemeral(key.clone(), value)]);
        let outcome = self.apply(&commit, EphemeralKind::Ttl(ttl)).await?;
        Ok(outcome.map(|applied| layout::version(applied.zxid)))
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(None).await?;
        ages::time_to_live(&connection, self.access, key).await
    }

    async fn latest_version(&self) -> Result<Option<Version>> {
        latest_version(&*self.cluster.connection().await?, self.access).await.map(Some)
    }

    async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(None).await?;
        ages::of_sessions(&connection, self.access, sessions).await
    }

    async fn key_ages(&self, keys: &[Key]) -> Result<Vec<Option<Duration>>> {
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(None).await?;
        ages::of_znodes(&connection, self.access, keys).await
    }
}
