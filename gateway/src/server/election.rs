//! Stands by, takes over, serves, and steps down.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use parking_lot::RwLock;
use rollkeep::{Client, Election, Error, ErrorKind, Fence, Leadership, Result};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::term::{SharedLeadership, Term};
use crate::{
    config::GatewayConfig,
    journal::{self, Checkpointer, Journal, LEADER, Loaded},
    service::Service,
};

/// How long a stop waits for the last answers, and then for the resignation.
const LAST_ANSWERS_TIME: Duration = Duration::from_millis(500);
const RESIGN_TIME: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// This gateway's part in the election.
#[derive(Debug)]
pub(super) struct Candidate<'a> {
    pub(super) client: &'a Client,
    pub(super) config: Arc<GatewayConfig>,
    /// Where the listener finds the term. It is `None` while this gateway does not serve.
    pub(super) current: &'a watch::Sender<Option<Arc<Term>>>,
    pub(super) stop: CancellationToken,
    pub(super) is_restore_pending: bool,
    /// The current or last term. It is freed after the resignation, since that takes time.
    pub(super) term: Option<Arc<Term>>,
    /// The latest time at which a gateway is known to have served.
    pub(super) last_served: Option<Instant>,
}

impl Candidate<'_> {
    /// Returns after `stop`, or with an error that a retry cannot fix.
    pub(super) async fn run(mut self) -> Result<()> {
        metrics::gauge!("rollkeep_gateway_serving").set(0);
        while !self.stop.is_cancelled() {
            let result = self.stand_by_and_serve().await;
            if let Some(term) = self.term.take() {
                self.last_served = Some(term.last_served());
            }
            let Err(error) = result else { continue };
            if is_fatal(&error) {
                return Err(error);
            }
            tracing::warn!("not serving: {error}");
            self.stop.run_until_cancelled(sleep(RETRY_DELAY)).await;
        }
        Ok(())
    }

    async fn stand_by_and_serve(&mut self) -> Result<()> {
        let Some(won) = self.stop.run_until_cancelled(self.campaign()).await else { return Ok(()) };
        let (leadership, other_served) = won?;
        self.last_served = self.last_served.max(other_served);
        let (fence, lost) = (leadership.fence().clone(), leadership.lost());
        let shared = Arc::new(RwLock::new(Some(leadership)));
        let result = tokio::select! {
            result = self.serve(&shared, &fence) => result,
            () = lost => Err(leadership_lost()),
        };
        let leadership = shared.write().take();
        let Some(leadership) = leadership.filter(Leadership::is_held) else {
            // A successor may have changed the store, so any other error is only a consequence.
            return result.map_err(|_| leadership_lost());
        };
        // If this fails, the client goes on trying, and the store's session expires at the latest.
        if let Ok(Err(error)) = timeout(RESIGN_TIME, leadership.resign()).await {
            tracing::warn!("cannot hand over to the next gateway yet: {error}");
        }
        result
    }

    /// Waits for the leadership. If it watched another gateway serve, it also returns the earliest
    /// time at which that one can have stopped.
    async fn campaign(&self) -> Result<(Leadership, Option<Instant>)> {
        let election = self.client.election(LEADER);
        let name = format!("{} at {}", self.client.name(), self.config.listen);
        let (start, mut client_changes) = (Instant::now(), self.client.state_changes());
        let leadership = tokio::select! {
            won = election.campaign(&name) => won?,
            error = log_leaders(&election, &name) => return Err(error),
        };
        let notice_time = self.client.session().timeout + Duration::from_secs(2);
        let was_connected = client_changes.next().now_or_never().is_none();
        let outage_start = Instant::now().checked_sub(notice_time);
        Ok((leadership, outage_start.filter(|&earliest| was_connected && earliest > start)))
    }

    async fn serve(&mut self, leadership: &Arc<SharedLeadership>, fence: &Fence) -> Result<()> {
        let stop = self.stop.clone();
        let Some(taken) = stop.run_until_cancelled(self.take_over(fence)).await else {
            return Ok(());
        };
        let (service, journal, checkpointer) = taken?;
        let term = Arc::new(Term::new(service, leadership.clone()));
        self.term = Some(term.clone());
        let (committed, last_entry) = (journal.committed(), CancellationToken::new());
        let mut commits = AbortOnDropHandle::new(tokio::spawn({
            let (term, last_entry) = (term.clone(), last_entry.clone());
            async move { term.commit_changes(journal, last_entry).await }
        }));
        let mut background = JoinSet::new();
        let (shared, bytes) = (term.clone(), self.config.checkpoint_after_bytes);
        background
            .spawn(async move { shared.write_checkpoints(checkpointer, committed, bytes).await });
        let (shared, interval) = (term.clone(), self.config.sweep_interval);
        background.spawn(async move { shared.run_timers(interval).await });

        let _serving = Serving::start(self.current, &term);
        let ended = tokio::select! {
            biased;
            ended = &mut commits => Some(ended),
            ended = background.join_next() => ended,
            () = stop.cancelled() => None,
        };
        if let Some(ended) = ended {
            return ended.unwrap_or_else(|cause| {
                Err(Error::new(ErrorKind::Closed, "a task of the gateway failed")
                    .with_source(cause))
            });
        }
        tracing::info!("not serving: this gateway was told to stop");
        background.shutdown().await;
        term.service.lock().stop();
        last_entry.cancel();
        term.connections.close();
        let last_answers = futures::future::join(commits, term.connections.wait());
        let _ = timeout(LAST_ANSWERS_TIME, last_answers).await;
        Ok(())
    }

    /// Loads the tree and commits one entry. That commit proves that no entry was missed.
    async fn take_over(&mut self, fence: &Fence) -> Result<(Service, Journal, Checkpointer)> {
        let start = Instant::now();
        let Loaded { tree, buckets, mut journal, checkpointer, times } =
            journal::load(self.client, fence).await?;
        let mut service = Service::new(self.config.clone(), tree, buckets);
        if self.is_restore_pending {
            tracing::info!("the store was restored: ending every session and raising the zxid");
            service.start_after_restore();
        }
        service.grant_extra_time(self.last_served.map(|time| time.elapsed()), times);
        let entry = service.take_entry();
        journal.append(&entry).await?;
        service.commit(entry.zxid);
        self.is_restore_pending = false;

        service.start_timers();
        let now = service.statistics();
        tracing::info!(
            "serving on {}: this gateway won the election, and loaded {} nodes and {} sessions in \
             {:.1?}; the zxid is {}",
            self.config.listen,
            now.nodes,
            now.sessions,
            start.elapsed(),
            now.zxid,
        );
        Ok((service, journal, checkpointer))
    }
}

/// Makes the listener give new connections to this term. Dropping it closes every connection.
struct Serving<'a>(&'a watch::Sender<Option<Arc<Term>>>);

impl<'a> Serving<'a> {
    fn start(current: &'a watch::Sender<Option<Arc<Term>>>, term: &Arc<Term>) -> Self {
        metrics::counter!("rollkeep_gateway_takeovers_total").increment(1);
        metrics::gauge!("rollkeep_gateway_serving").set(1);
        current.send_replace(Some(term.clone()));
        Self(current)
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        metrics::gauge!("rollkeep_gateway_serving").set(0);
        if let Some(term) = self.0.send_replace(None) {
            term.ended.cancel();
        }
    }
}

/// Logs who serves while this gateway waits. Returns only if the error is fatal.
async fn log_leaders(election: &Election, own_name: &str) -> Error {
    let log = async {
        let mut leaders = pin!(election.observe().await?);
        while let Some(leader) = leaders.next().await.transpose()? {
            if let Some(leader) = leader.filter(|leader| leader.value != own_name) {
                let name = String::from_utf8_lossy(&leader.value);
                tracing::info!("standing by: {} serves", name.escape_debug());
            }
        }
        Ok(())
    };
    match log.await {
        Err(error) if is_fatal(&error) => error,
        _ => pending().await,
    }
}

fn leadership_lost() -> Error {
    let message = "this gateway lost the leadership. Either the store did not confirm its session \
                   in time, or someone removed the lock /gateway/leader, or the store is being \
                   migrated";
    Error::new(ErrorKind::Lost, message)
}

fn is_fatal(error: &Error) -> bool {
    use ErrorKind::{Closed, Decode, Denied, Incompatible, InvalidInput, Moved, TreeRule};
    matches!(
        error.kind(),
        Closed | Decode | Denied | Incompatible | InvalidInput | Moved | TreeRule
    )
}
