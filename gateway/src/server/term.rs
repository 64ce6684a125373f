//! One period in which this gateway serves: the state that its connections share, and the tasks
//! that commit changes, write checkpoints and run the timers.

use std::{sync::Arc, time::Duration};

use metrics::{counter, histogram};
use parking_lot::{Mutex, RwLock};
use rollkeep::{Leadership, Result};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::statistics::Publisher;
use crate::{
    journal::{Checkpointer, Committed, Journal},
    service::Service,
};

/// How often sessions are checked for expiry.
const TICK: Duration = Duration::from_millis(200);
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Term {
    pub(super) service: Mutex<Service>,
    leadership: Arc<SharedLeadership>,
    /// Cancelled when every connection must close at once.
    pub(super) ended: CancellationToken,
    /// Counts the connections, so that a stop can wait for them.
    pub(super) connections: TaskTracker,
    last_served: Mutex<Instant>,
}

/// The leadership. It becomes `None` when the gateway resigns, and then no request is answered.
pub(super) type SharedLeadership = RwLock<Option<Leadership>>;

impl Term {
    pub(super) fn new(service: Service, leadership: Arc<SharedLeadership>) -> Self {
        let (ended, connections) = Default::default();
        Self {
            service: Mutex::new(service),
            leadership,
            ended,
            connections,
            last_served: Mutex::new(Instant::now()),
        }
    }

    /// Whether no other gateway can have begun to serve. This checks the clock, so it is right even
    /// straight after the process was frozen.
    pub(super) fn is_leader(&self) -> bool {
        self.leadership.read().as_ref().is_some_and(Leadership::is_held)
    }

    /// The latest time at which this term is known to have held the leadership.
    pub(super) fn last_served(&self) -> Instant {
        *self.last_served.lock()
    }

    /// Commits changes as they come. All that arrive during one commit share the next.
    ///
    /// When `stop` is cancelled, it writes a last entry and returns. That entry also tells the next
    /// gateway how short the outage was.
    pub(super) async fn commit_changes(
        &self,
        mut journal: Journal,
        stop: CancellationToken,
    ) -> Result<()> {
        let has_changes = self.service.lock().has_changes();
        let (commits, seconds) = (
            counter!("rollkeep_gateway_commits_total"),
            histogram!("rollkeep_gateway_commit_seconds"),
        );
        loop {
            let is_last = stop.run_until_cancelled(has_changes.notified()).await.is_none();
            // Lets the connections that already have a request add to this entry.
            tokio::task::yield_now().await;
            let entry = self.service.lock().take_entry();
            if entry.changes.is_empty() && !is_last {
                continue;
            }
            let start = Instant::now();
            journal.append(&entry).await?;
            self.service.lock().commit(entry.zxid);
            commits.increment(1);
            seconds.record(start.elapsed());
            if is_last {
                return Ok(());
            }
        }
    }

    /// Returns only with an error.
    pub(super) async fn write_checkpoints(
        &self,
        mut checkpointer: Checkpointer,
        mut committed: watch::Receiver<Committed>,
        after_bytes: usize,
    ) -> Result<()> {
        loop {
            checkpointer.wait_until_due(&self.service, &mut committed, after_bytes).await?;
            let start = Instant::now();
            checkpointer.write(&self.service, &mut committed).await?;
            tracing::debug!("wrote a checkpoint in {:.1?}", start.elapsed());
            counter!("rollkeep_gateway_checkpoints_total").increment(1);
        }
    }

    /// Expires sessions, deletes containers and TTL nodes, and publishes metrics. Never returns.
    pub(super) async fn run_timers(&self, sweep_interval: Duration) -> Result<()> {
        let mut publisher = Publisher::default();
        publisher.publish(&self.service.lock().statistics());
        let [mut ticked, mut swept, mut published] = [Instant::now(); 3];
        loop {
            sleep(TICK.min(sweep_interval)).await;
            let mut service = self.service.lock();
            let now = Instant::now();
            service.expire_sessions((now - ticked).saturating_sub(2 * TICK));
            ticked = now;
            if self.is_leader() {
                *self.last_served.lock() = now;
            }
            if now - swept >= sweep_interval {
                service.sweep();
                swept = now;
            }
            if now - published >= PUBLISH_INTERVAL {
                publisher.publish(&service.statistics());
                published = now;
            }
        }
    }
}
