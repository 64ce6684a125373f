use std::{collections::BTreeSet, sync::Arc, time::Duration};

use etcd_client::GetOptions;
use futures::{StreamExt, stream};
use rollkeep_api::{
    Changes, Commit, Depth, Entry, Error, ErrorKind, Host, Key, Outcome, Pages, Registry, Result,
    Session, Setting, Settings, Ticket, TicketKind, Watch, async_trait,
};
use rollkeep_ensemble::Link;
use tokio::time::{sleep, timeout};

use crate::{
    commit::Committer,
    connection::Dialer,
    error,
    layout::{self, Layout},
    listing::{self, Walk},
    version, watch,
};

/// How long a commit waits on a broken line, whose member may only have been slow.
const LAST_ANSWER: Duration = Duration::from_secs(2);

/// One lease.
pub(crate) struct EtcdSession {
    link: Link<Dialer>,
    layout: Layout,
    lease: i64,
    timeout: Duration,
    /// How long a member may stay silent, so that a call still has time for another.
    patience: Duration,
    committer: Committer,
}

impl EtcdSession {
    pub async fn open(members: Vec<Host>, settings: &Settings) -> Result<Self> {
        let layout = Layout(settings.namespace()?);
        let dialer = Dialer { settings: Arc::new(settings.clone()), layout: layout.clone() };
        let link = Link::new(dialer, members, settings)?;
        let seconds = settings.duration(&Setting::SESSION_TIMEOUT)?.as_secs_f64().ceil() as i64;
        let line = link.line().await?;
        version::warn_of_lease_bug(&line).await;
        let grant = line.call(|| async { line.client.lease_client().grant(seconds, None).await });
        let granted = grant.await?.map_err(error::of_read)?;
        let (lease, timeout) = (granted.id(), Duration::from_secs(granted.ttl().unsigned_abs()));
        let patience = settings.duration(&Setting::REQUEST_TIMEOUT)? / 3;
        Ok(Self { link, layout, lease, timeout, patience, committer: Committer::new(lease) })
    }
}

#[async_trait]
impl Registry for EtcdSession {
    fn session(&self) -> Session {
        Session::new(layout::session_id(self.lease), self.timeout)
    }

    async fn heartbeat(&self) -> Result<()> {
        let line = self.link.line().await?;
        // A member that is cut off from the others keeps its connections, so only silence shows it.
        let unanswered = line.broken().clone().drop_guard();
        let renewal = async {
            // A leader renews without asking anyone, also when it has been deposed. After a quorum
            // read the renewal reaches the true leader, and any later one extends every lease.
            self.committer.note_revision(line.probe().await?);
            // The driver reads the first reply of a new stream, and fails if the lease is gone.
            let renew = || async { line.client.lease_client().keep_alive(self.lease).await };
            line.call(renew).await?.map(drop).map_err(error::of_read)
        };
        let result = timeout(self.patience, line.read(renewal)).await.map_err(|_| {
            Error::new(ErrorKind::Unavailable, "the member did not answer a heartbeat")
        })?;
        unanswered.disarm();
        result
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        let line = self.link.line().await?;
        let reply = line.read(line.range(&self.layout.stored(key), &GetOptions::new())).await?;
        Ok(reply.map_err(error::of_read)?.kvs().first().and_then(|pair| self.layout.entry(pair)))
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        let walk = Walk::new(&self.layout, under);
        let walk = if depth == Depth::Children { walk.shallow() } else { walk };
        let pages = stream::try_unfold(walk, move |mut walk| async move {
            let line = self.link.line().await?;
            Ok(line.read(walk.page(&line)).await?.map(|page| (page, walk)))
        });
        pages.boxed()
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        let line = self.link.line().await?;
        let _room = line.admit(Some(&commit)).await?;
        let given_up = async {
            line.broken().cancelled().await;
            sleep(LAST_ANSWER).await;
        };
        tokio::select! {
            biased;
            outcome = self.committer.commit(&line, &commit) => outcome,
            () = given_up => Err(Error::new(ErrorKind::OutcomeUnknown, "the connection was lost")),
        }
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        watch::watch(self.link.line().await?, watch).await
    }

    async fn close(&self) -> Result<()> {
        let _closing = self.link.close_on_drop();
        let revoked = async {
            let line = self.link.line().await?;
            let revoke = || async { line.client.lease_client().revoke(self.lease).await };
            line.call(revoke).await?.map_err(error::of_read)
        };
        match revoked.await {
            Err(error) if error.kind() != ErrorKind::SessionExpired => Err(error),
            _ => Ok(()),
        }
    }

    async fn children(&self, under: &Key) -> Result<BTreeSet<String>> {
        let line = self.link.line().await?;
        line.read(listing::children(&line, under)).await
    }

    fn ticket_key(&self, ticket: &Ticket) -> Result<Key> {
        ticket.key(&format!("{}-", layout::lease_name(self.session().id)), "")
    }

    fn ticket_kind(&self, entry: &Entry) -> Option<TicketKind> {
        layout::ticket_kind(entry)
    }
}
