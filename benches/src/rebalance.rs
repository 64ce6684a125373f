//! How long a group takes to share its partitions evenly again after a join, a clean departure and
//! a crash.
//!
//! Each member has a client of its own, and releases a revoked partition at once. The member that
//! crashes is the coordinator. It runs on a thread of its own, which stops without a word to the
//! store. So the time after a crash includes the rest of that member's session timeout.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use rollkeep::{Client, Config, partitions::Partition};
use rollkeep_test_servers::Kind;
use serde::Serialize;
use tokio::{
    runtime::Builder,
    sync::{oneshot, watch},
    task::JoinHandle,
    time::timeout,
};

use crate::{
    options::Options,
    report::{self, median},
    stores,
};

const GROUP: &str = "/group";
/// The id of the first member.
const COORDINATOR: usize = 0;
const STORES: [Kind; 4] = [Kind::Postgres, Kind::MariaDb, Kind::ZooKeeper, Kind::Etcd];
/// The most joins and departures in one group. There is one crash.
const MOST_ROUNDS: u32 = 3;
const WAIT_LIMIT: Duration = Duration::from_secs(120);

#[derive(Serialize)]
struct Row {
    store: &'static str,
    partitions: u32,
    members: usize,
    join_ms: f64,
    join_moved: usize,
    departure_ms: f64,
    departure_moved: usize,
    crash_ms: f64,
    crash_moved: usize,
    /// That of the member that crashes.
    session_timeout_ms: u128,
    joins_ms: Vec<f64>,
    departures_ms: Vec<f64>,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut rows = Vec::new();
    for kind in STORES.into_iter().filter(|kind| options.stores.contains(kind)) {
        let server = stores::setup(kind, options)?.start()?;
        for &partitions in options.size(&[64, 10_000][..], &[64]) {
            for &members in options.size(&[4, 100][..], &[4]) {
                let namespace = format!("{partitions}-{members}");
                let config = stores::config(&server.url()).set("namespace", namespace);
                let group = Group { config, partitions, tally: watch::Sender::default() };
                rows.push(group.measure(kind, members, options.rounds().min(MOST_ROUNDS)).await?);
            }
        }
    }
    report::write("rebalance", &rows, options)
}

#[derive(Clone)]
struct Group {
    config: Config,
    partitions: u32,
    tally: watch::Sender<Tally>,
}

#[derive(Default)]
struct Tally {
    /// How many partitions each member owns, for the members that are to have a share.
    owned: BTreeMap<usize, usize>,
    /// How many partitions all members have gained so far.
    gained: usize,
}

/// A member that runs in a task.
struct Running {
    id: usize,
    client: Client,
    leave_on_drop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

struct Rebalance {
    milliseconds: f64,
    moved: usize,
}

impl Group {
    /// `members` counts the member that joins, leaves or crashes.
    async fn measure(&self, kind: Kind, members: usize, rounds: u32) -> Result<Row> {
        let (crash, crashed) = oneshot::channel();
        let (_end_thread_on_drop, measured) = mpsc::channel();
        let session_timeout = self.start_coordinator(crashed, measured).await?;
        let start = async |id| self.join(id, Client::connect(self.config.clone()).await?).await;
        let mut running: VecDeque<Running> =
            stream::iter(COORDINATOR + 1..members).map(start).buffered(16).try_collect().await?;
        self.await_even_counts().await?;

        let (mut departures, mut joins) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            // If there are too few partitions for all, this picks a member that owns one.
            let owns = |member: &Running| self.tally.borrow().owned[&member.id] > 0;
            let owner = running.iter().position(owns).and_then(|index| running.remove(index));
            let Running { id, client, leave_on_drop, task } = owner.context("no owner")?;
            departures.push(self.time_without(id, leave_on_drop).await?);
            task.await??;
            let join = async { self.join(id, client).await.map(|it| running.push_back(it)) };
            joins.push(self.time(join).await?);
        }
        let crash = self.time_without(COORDINATOR, crash).await?;

        running.iter().for_each(|member| member.task.abort());
        try_join_all(running.iter().map(|member| member.client.close())).await?;
        let times = |all: &[Rebalance]| all.iter().map(|it| it.milliseconds).collect::<Vec<_>>();
        let most_moved = |all: &[Rebalance]| all.iter().map(|it| it.moved).max().unwrap_or(0);
        Ok(Row {
            store: kind.name(),
            partitions: self.partitions,
            members,
            join_ms: median(times(&joins)),
            join_moved: most_moved(&joins),
            departure_ms: median(times(&departures)),
            departure_moved: most_moved(&departures),
            crash_ms: crash.milliseconds,
            crash_moved: crash.moved,
            session_timeout_ms: session_timeout.as_millis(),
            joins_ms: times(&joins),
            departures_ms: times(&departures),
        })
    }

    /// Starts the first member, and returns its session timeout. Its thread stops from when
    /// `crashed` is closed until `measured` is.
    async fn start_coordinator(
        &self,
        crashed: oneshot::Receiver<()>,
        measured: mpsc::Receiver<()>,
    ) -> Result<Duration> {
        let (group, (joined, has_joined)) = (self.clone(), oneshot::channel());
        let config = self.config.clone().set("heartbeat-refresh-interval", "1s");
        let serve = async move {
            let client = Client::connect(config.set("session-timeout", "3s")).await?;
            let member = group.join(COORDINATOR, client).await?;
            group.await_even_counts().await?;
            let _ = joined.send(member.client.session().timeout);
            let _ = crashed.await;
            let _ = measured.recv();
            anyhow::Ok(())
        };
        let thread =
            thread::spawn(|| Builder::new_current_thread().enable_all().build()?.block_on(serve));
        match has_joined.await {
            Ok(session_timeout) => Ok(session_timeout),
            Err(_) => bail!("the first member did not start: {:?}", thread.join()),
        }
    }

    async fn join(&self, id: usize, client: Client) -> Result<Running> {
        let mut member = client.partitions(GROUP, self.partitions)?.join().await?;
        self.tally.send_modify(|tally| _ = tally.owned.insert(id, 0));
        let (tally, (leave_on_drop, mut leave)) = (self.tally.clone(), oneshot::channel());
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    partition = member.next() => tokio::spawn(own(id, partition?, tally.clone())),
                    _ = &mut leave => return Ok(member.leave().await?),
                };
            }
        });
        Ok(Running { id, client, leave_on_drop, task })
    }

    /// Times the rebalance after a member goes, which it does when `trigger` is dropped.
    async fn time_without(&self, id: usize, trigger: oneshot::Sender<()>) -> Result<Rebalance> {
        self.tally.send_modify(|tally| _ = tally.owned.remove(&id));
        let go = async move {
            drop(trigger);
            Ok(())
        };
        self.time(go).await
    }

    async fn time(&self, change: impl Future<Output = Result<()>>) -> Result<Rebalance> {
        let (began, gained) = (Instant::now(), self.tally.borrow().gained);
        change.await?;
        self.await_even_counts().await?;
        let milliseconds = began.elapsed().as_secs_f64() * 1000.0;
        Ok(Rebalance { milliseconds, moved: self.tally.borrow().gained - gained })
    }

    async fn await_even_counts(&self) -> Result<()> {
        let is_even = |Tally { owned, .. }: &Tally| {
            let even = self.partitions as usize / owned.len();
            owned.values().sum::<usize>() == self.partitions as usize
                && owned.values().all(|count| (even..=even + 1).contains(count))
        };
        let mut tally = self.tally.subscribe();
        timeout(WAIT_LIMIT, tally.wait_for(is_even)).await.context("the counts stay uneven")??;
        Ok(())
    }
}

/// Counts a partition for its member until it is revoked.
async fn own(id: usize, partition: Partition, tally: watch::Sender<Tally>) {
    tally.send_modify(|tally| {
        tally.gained += 1;
        tally.owned.entry(id).and_modify(|count| *count += 1);
    });
    partition.revoked().await;
    tally.send_modify(|tally| _ = tally.owned.entry(id).and_modify(|count| *count -= 1));
}
