use std::{collections::BTreeSet, sync::Arc, time::Duration};

use etcd_client::GetOptions;
use futures::{StreamExt, stream};
use rollkeep_api::{
    Changes, Commit, Depth, Entry, Error, ErrorKind, Host, Key, Outcome, Pages, Registry, Result,
    Session, Setting, Settings, Ticket, TicketKind, Watch, async_trait,
};
use rollkeep_ensemble::ClusterConnection;
use tokio::time::{sleep, timeout};

use crate::{
    commit::Committer,
    connection::Dialer,
    error,
    layout::{self, Layout},
    listing::{self, Walk},
    version, watch,
};

/// How long a commit still waits for its reply on a broken connection. The member may only have
/// been slow.
const BROKEN_CONNECTION_GRACE: Duration = Duration::from_secs(2);

/// One session, which is one etcd lease.
pub(crate) struct EtcdSession {
    cluster: ClusterConnection<Dialer>,
    layout: Layout,
    lease: i64,
    timeout: Duration,
    /// How long a heartbeat waits for a member. It is short enough that a call still has time to
    /// try another member.
    heartbeat_timeout: Duration,
    committer: Committer,
}

impl EtcdSession {
    pub async fn open(members: Vec<Host>, settings: &Settings) -> Result<Self> {
        let layout = Layout(settings.namespace()?);
        let dialer = Dialer { settings: Arc::new(settings.clone()), layout: layout.clone() };
        let cluster = ClusterConnection::new(dialer, members, settings)?;
        let seconds = settings.duration(&Setting::SESSION_TIMEOUT)?.as_secs_f64().ceil() as i64;
        let connection = cluster.connection().await?;
        version::warn_of_lease_bug(&connection).await;
        let grant = connection
            .call(|| async { connection.client.lease_client().grant(seconds, None).await });
        let granted = grant.await?.map_err(error::of_read)?;
        let (lease, timeout) = (granted.id(), Duration::from_secs(granted.ttl().unsigned_abs()));
        let heartbeat_timeout = settings.duration(&Setting::REQUEST_TIMEOUT)? / 3;
        Ok(Self {
            cluster,
            layout,
            lease,
            timeout,
            heartbeat_timeout,
            committer: Committer::new(lease),
        })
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
        let connection = self.cluster.connection().await?;
        let _room = connection.admit(Some(&commit)).await?;
        let given_up = async {
            connection.broken().cancelled().await;
            sleep(BROKEN_CONNECTION_GRACE).await;
        };
        tokio::select! {
            biased;
            outcome = self.committer.commit(&connection, &commit) => outcome,
            () = given_up => Err(Error::new(ErrorKind::OutcomeUnknown, "the connection was lost")),
        }
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        watch::watch(self.cluster.connection().await?, watch).await
    }

    async fn close(&self) -> Result<()> {
        let _closing = self.cluster.close_on_drop();
        let revoked = async {
            let connection = self.cluster.connection().await?;
            let revoke = || async { connection.client.lease_client().revoke(self.lease).await };
            connection.call(revoke).await?.map_err(error::of_read)
        };
        match revoked.await {
            Err(error) if error.kind() != ErrorKind::SessionExpired => Err(error),
            _ => Ok(()),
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
}
