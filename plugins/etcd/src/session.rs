use std::{collections::BTreeSet, sync::Arc, time::Duration};

use etcd_client::GetOptions;
use futures::{
    StreamExt, TryFutureExt,
    future::{ready, try_join_all},
    stream,
};
use rollkeep_api::{
    Access, Bytes, Changes, Commit, Condition, Depth, Entry, Error, ErrorKind, HistoryPages, Host,
    Key, Outcome, Pages, Registry, Result, Session, SessionAges, SessionId, Setting, Settings,
    Since, Ticket, TicketKind, Version, Watch, Write, async_trait,
};
use rollkeep_ensemble::ClusterConnection;
use tokio::time::{sleep, timeout};

use crate::{
    commit::Committer,
    connection::{Dialer, MemberConnection},
    error,
    history::History,
    layout::{self, Layout},
    leases::{self, Countdown},
    listing::{self, Walk},
    ttl, version, watch,
};

/// How long a commit still waits for its reply on a broken connection. The member may only have
/// been slow.
const BROKEN_CONNECTION_GRACE: Duration = Duration::from_secs(2);

/// One session, which is one etcd lease. A read-only session has no lease.
pub(crate) struct EtcdSession {
    cluster: ClusterConnection<Dialer>,
    layout: Layout,
    access: Access,
    /// The session's id. That of a read-only session is negative, so it is no lease that etcd chose.
    lease: i64,
    timeout: Duration,
    /// How long a heartbeat waits for a member. It is short enough that a call still has time to
    /// try another member.
    heartbeat_timeout: Duration,
    committer: Committer,
}

impl EtcdSession {
    pub async fn open(members: Vec<Host>, settings: &Settings, access: Access) -> Result<Self> {
        let layout = Layout(settings.namespace()?);
        let dialer = Dialer { settings: Arc::new(settings.clone()), layout: layout.clone() };
        let cluster = ClusterConnection::new(dialer, members, settings)?;
        let timeout = settings.duration(&Setting::SESSION_TIMEOUT)?;
        let connection = cluster.connection().await?;
        version::warn_of_lease_bug(&connection).await;
        let (lease, timeout) = match access {
            Access::ReadWrite => leases::grant(&connection, None, timeout).await?,
            Access::ReadOnly => (fastrand::i64(..layout::lease_id(SessionId::TTL)), timeout),
        };
        let heartbeat_timeout = settings.duration(&Setting::REQUEST_TIMEOUT)? / 3;
        Ok(Self {
            cluster,
            layout,
            access,
            lease,
            timeout,
            heartbeat_timeout,
            committer: Committer::new(lease),
        })
    }

    /// Commits with the ephemeral keys on the lease `owner`, and then revokes the leases that the
    /// commit has left without a key.
    async fn apply(
        &self,
        connection: &MemberConnection,
        commit: &Commit,
        owner: i64,
    ) -> Result<Outcome> {
        let given_up = async {
            connection.broken().cancelled().await;
            sleep(BROKEN_CONNECTION_GRACE).await;
            Err(Error::new(ErrorKind::OutcomeUnknown, "the connection was lost"))
        };
        let answer = tokio::select! {
            biased;
            answer = self.committer.commit(connection, commit, owner) => answer?,
            unknown = given_up => unknown?,
        };
        ttl::revoke_unused(connection, &answer.unused_leases).await;
        Ok(answer.outcome)
    }
}

#[async_trait]
impl Registry for EtcdSession {
    fn session(&self) -> Session {
        Session::new(layout::session_id(self.lease), self.timeout)
    }

    async fn heartbeat(&self) -> Result<()> {
        let connection = self.cluster.connection().await?;
        // A member that is cut off from the others keeps its connections open, so a heartbeat
        // without a reply is the only sign. It marks the connection as broken.
        let unanswered = connection.broken().clone().drop_guard();
        let renewal = async {
            // A leader renews without asking anyone, also when it has been deposed. After a quorum
            // read the renewal reaches the true leader, and any later one extends every lease.
            self.committer.note_revision(connection.probe().await?);
            if self.access == Access::ReadOnly {
                return Ok(());
            }
            // The driver reads the first reply of a new stream, and fails if the lease is gone.
            let renew = || async { connection.client.lease_client().keep_alive(self.lease).await };
            connection.call(renew).await?.map(drop).map_err(error::of_read)
        };
        let result =
            timeout(self.heartbeat_timeout, connection.read(renewal)).await.map_err(|_| {
                Error::new(ErrorKind::Unavailable, "the member did not answer a heartbeat")
            })?;
        unanswered.disarm();
        result
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        let connection = self.cluster.connection().await?;
        let reply =
            connection.read(connection.range(&self.layout.stored(key), &GetOptions::new())).await?;
        Ok(reply.map_err(error::of_read)?.kvs().first().and_then(|pair| self.layout.entry(pair)))
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        let walk = Walk::new(&self.layout, under);
        let walk = if depth == Depth::Children { walk.shallow() } else { walk };
        let pages = stream::try_unfold(walk, move |mut walk| async move {
            let connection = self.cluster.connection().await?;
            Ok(connection.read(walk.page(&connection)).await?.map(|page| (page, walk)))
        });
        pages.boxed()
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        self.access.check_writable()?;
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(Some(&commit)).await?;
        self.apply(&connection, &commit, self.lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        watch::watch(self.cluster.connection().await?, watch).await
    }

    async fn close(&self) -> Result<()> {
        let _closing = self.cluster.close_on_drop();
        if self.access == Access::ReadOnly {
            return Ok(());
        }
        match self.cluster.connection().await {
            Err(error) if error.kind() == ErrorKind::SessionExpired => Ok(()),
            connection => leases::revoke(&*connection?, self.lease).await,
        }
    }

    async fn children(&self, under: &Key) -> Result<BTreeSet<String>> {
        let connection = self.cluster.connection().await?;
        connection.read(listing::children(&connection, under)).await
    }

    fn ticket_key(&self, ticket: &Ticket) -> Result<Key> {
        ticket.key(&format!("{}-", layout::lease_name(self.session().id)), "")
    }

    fn ticket_kind(&self, entry: &Entry) -> Option<TicketKind> {
        layout::ticket_kind(entry)
    }

    async fn put_with_ttl(
        &self,
        key: &Key,
        value: Bytes,
        ttl: Duration,
        conditions: Vec<Condition>,
    ) -> Result<Outcome> {
        self.access.check_writable()?;
        let commit = Commit::new(conditions, [Write::PutEphemeral(key.clone(), value)]);
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(Some(&commit)).await?;
        let lease = connection.read(ttl::grant(&connection, ttl)).await?;
        match self.apply(&connection, &commit, lease).await {
            Ok(committed @ Outcome::Committed(_)) => Ok(committed),
            // The key may be on the lease, so the lease must stay.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Err(error),
            // The lease that etcd misses is the key's, and not the session's.
            Err(error) if error.kind() == ErrorKind::SessionExpired => Err(Error::new(
                ErrorKind::Unavailable,
                "the time to live had passed when the write reached etcd",
            )),
            refused => {
                ttl::revoke_unused(&connection, &[lease]).await;
                refused
            }
        }
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        let connection = self.cluster.connection().await?;
        connection.read(ttl::time_to_live(&connection, key)).await
    }

    async fn latest_version(&self) -> Result<Option<Version>> {
        let connection = self.cluster.connection().await?;
        Ok(Some(layout::version(connection.read(connection.probe()).await?)))
    }

    async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        let connection = self.cluster.connection().await?;
        let reads = sessions.iter().map(|&id| Countdown::read(&connection, layout::lease_id(id)));
        let countdowns = connection.read(try_join_all(reads)).await?.into_iter();
        Ok(countdowns.map(|it| SessionAges::new(None, it.map(|it| it.elapsed))).collect())
    }

    async fn end_session(&self, session: SessionId) -> Result<()> {
        self.access.check_writable()?;
        let connection = self.cluster.connection().await?;
        connection.read(leases::revoke(&connection, layout::lease_id(session))).await
    }

    fn history<'a>(&'a self, watch: &'a Watch, since: Since) -> HistoryPages<'a> {
        let next_page = move |mut history: History| async move {
            if history.is_finished() {
                return Ok(None);
            }
            let connection = self.cluster.connection().await?;
            let page = connection.read(history.page(&connection)).await?;
            Ok(Some((page, history)))
        };
        let history = ready(History::new(&self.layout, watch, since));
        history.map_ok(move |it| stream::try_unfold(it, next_page)).try_flatten_stream().boxed()
    }
}
