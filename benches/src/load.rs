//! What a cluster costs its database: workers that each republish 1 KB, and five masters that
//! follow them. The masters and one worker are processes, and the other workers share this one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use rollkeep_test_servers::{DATABASE, Kind, PgBouncer, Server};
use rollkeep_workloads::{Benchmark, Workload};
use serde::Serialize;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    database::Database,
    node::{Nodes, REPUBLISH, Role, Status},
    options::Options,
    peer::Peer,
    report, stores,
    subject::{Driver, connect_all},
    usage::{self, MEGABYTE},
};

const MASTERS: usize = 5;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Route {
    Direct,
    Pgbouncer,
    /// Through PgBouncer, with a direct connection for notifications.
    ListenUrl,
    /// Direct, with MySQL's doorbell.
    Signal,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    Idle,
    Republishing,
    /// Republishing, while 64 writers write as fast as they can.
    Saturated,
}

const PLANS: [(Kind, Route, usize); 10] = [
    (Kind::Postgres, Route::Direct, 10),
    (Kind::Postgres, Route::Direct, 100),
    (Kind::Postgres, Route::Direct, 1000),
    (Kind::Postgres, Route::Pgbouncer, 100),
    (Kind::Postgres, Route::Pgbouncer, 1000),
    (Kind::Postgres, Route::ListenUrl, 1000),
    (Kind::MySql, Route::Signal, 10),
    (Kind::MySql, Route::Direct, 10),
    (Kind::MySql, Route::Direct, 100),
    (Kind::MySql, Route::Direct, 1000),
];

/// CPU is in percent of one core.
#[derive(Serialize)]
struct Row {
    store: &'static str,
    route: Route,
    /// The workers and the masters.
    clients: usize,
    phase: Phase,
    statements_per_s: f64,
    connections: u64,
    tables_mb: f64,
    database_cpu: f64,
    database_mb: f64,
    pooler_cpu: Option<f64>,
    master_cpu: f64,
    master_mb: f64,
    worker_cpu: f64,
    worker_mb: f64,
    /// What one master heard.
    updates_per_s: f64,
    /// Zero if the 64 writers could not connect, or one of their writes failed.
    extra_writes_per_s: Option<f64>,
    /// Since the start: lost sessions, and nodes seen to leave.
    losses: u64,
    failed_writes: u64,
}

struct Cluster {
    /// The lone worker, then the masters.
    processes: Vec<Peer>,
    nodes: Arc<Nodes>,
    _lives: JoinSet<()>,
    url: String,
    database: Database,
    pooler: Option<PgBouncer>,
    server: Server,
}

/// The counters at one moment.
struct Reading {
    at: Instant,
    statements: u64,
    database_time: Duration,
    pooler_time: Option<Duration>,
    processes: Vec<Status>,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut rows = Vec::new();
    // A cluster that overloads the machine must not take the others' figures with it.
    let outcome = measure_all(&mut rows, options).await;
    outcome.and(report::write("load", &rows, options))
}

async fn measure_all(rows: &mut Vec<Row>, options: &Options) -> Result<()> {
    let interval = Duration::from_millis(options.size(10_000, 250));
    let mut plans = PLANS.to_vec();
    plans.retain(|(kind, ..)| options.stores.contains(kind));
    plans.retain(|(.., workers)| options.workers.is_empty() || options.workers.contains(workers));
    if options.smoke {
        plans.dedup_by_key(|(kind, route, _)| (*kind, *route));
    }
    for (kind, route, workers) in plans {
        eprintln!("load: {workers} workers on {kind}");
        let mut phases = vec![(Phase::Idle, interval * 3 / 2), (Phase::Republishing, interval * 2)];
        if workers == 1000 || options.smoke {
            phases.push((Phase::Saturated, interval * 3));
        }
        let workers = options.size(workers, 3);
        let mut cluster = Cluster::start((kind, route, workers), interval, options).await?;
        for (phase, length) in phases {
            rows.push(cluster.measure((route, workers), phase, length).await?);
        }
    }
    Ok(())
}

impl Cluster {
    async fn start(
        (kind, route, workers): (Kind, Route, usize),
        interval: Duration,
        options: &Options,
    ) -> Result<Self> {
        let mut setup = stores::setup(kind, options)?;
        if kind == Kind::Postgres {
            setup = setup.option("max_connections", 1200);
        }
        let (server, database) = stores::start_with_counters(kind, setup).await?;
        stores::create_as_released(&server.url(), options).await?;
        let is_pooled = matches!(route, Route::Pgbouncer | Route::ListenUrl);
        let pooler = is_pooled.then(|| PgBouncer::start(&server)).transpose()?;
        let address = server.setup().address();
        let url = server.url_at(pooler.as_ref().map_or(address, PgBouncer::address));
        let url = match route {
            Route::Direct => url,
            Route::Pgbouncer => url + "?wake-up=poll",
            Route::ListenUrl => format!("{url}?listen-url=postgres://{address}/{DATABASE}"),
            Route::Signal => {
                stores::url_with_signal(&server).context("the store has no doorbell")?
            }
        };

        let (nodes, mut processes) = (Nodes::new(interval), Vec::new());
        let join = |_| nodes.clone().join(Role::Worker, &url);
        let mut joined = stream::iter(1..workers).map(join).buffer_unordered(8);
        let mut lives = JoinSet::new();
        while let Some(life) = joined.try_next().await? {
            lives.spawn(life);
        }
        drop(joined);
        for role in ["worker"].into_iter().chain(["master"; MASTERS]) {
            let mut process =
                Peer::start_own(&["node", role, &url, &interval.as_millis().to_string()])?;
            process.ask("joined?").await?;
            processes.push(process);
        }
        // Until polling has backed off, and the connections of the start have been let go.
        sleep(interval * 6 / 10).await;
        Ok(Self { processes, nodes, _lives: lives, url, database, pooler, server })
    }

    async fn measure(
        &mut self,
        (route, workers): (Route, usize),
        phase: Phase,
        length: Duration,
    ) -> Result<Row> {
        if phase != Phase::Idle {
            self.nodes.are_busy.send_replace(true);
            try_join_all(self.processes.iter_mut().map(|it| it.ask(REPUBLISH))).await?;
        }
        let before = self.read().await?;
        let extra_writes_per_s = match phase {
            Phase::Saturated => {
                let (rate, ()) = tokio::join!(saturate(&self.url, length), sleep(length));
                Some(rate.inspect_err(|error| eprintln!("load: {error}")).unwrap_or(0.0))
            }
            _ => {
                sleep(length).await;
                None
            }
        };
        let after = self.read().await?;

        let seconds = (after.at - before.at).as_secs_f64();
        let percent = |from, to: Duration| 100.0 * to.saturating_sub(from).as_secs_f64() / seconds;
        let cpu = |it: usize| percent(before.processes[it].cpu_time, after.processes[it].cpu_time);
        let heard = after.processes[1].updates_heard - before.processes[1].updates_heard;
        let own = self.nodes.status()?;
        let statuses = || after.processes.iter().chain([&own]);
        Ok(Row {
            store: self.server.kind().name(),
            route,
            clients: workers + MASTERS,
            phase,
            statements_per_s: (after.statements - before.statements) as f64 / seconds,
            connections: self.database.connections().await?,
            tables_mb: self.database.table_bytes(&self.server).await? as f64 / MEGABYTE,
            database_cpu: percent(before.database_time, after.database_time),
            database_mb: usage::family_megabytes(self.server_id()?),
            pooler_cpu: before.pooler_time.zip(after.pooler_time).map(|(a, b)| percent(a, b)),
            master_cpu: cpu(1),
            master_mb: after.processes[1].megabytes,
            worker_cpu: cpu(0),
            worker_mb: after.processes[0].megabytes,
            updates_per_s: heard as f64 / seconds,
            extra_writes_per_s,
            losses: statuses().map(|it| it.losses).sum(),
            failed_writes: statuses().map(|it| it.failed_writes).sum(),
        })
    }

    async fn read(&mut self) -> Result<Reading> {
        let status = async |process: &mut Peer| {
            anyhow::Ok(serde_json::from_str(&process.ask("status").await?)?)
        };
        Ok(Reading {
            statements: self.database.statements().await?,
            at: Instant::now(),
            database_time: usage::family_time(self.server_id()?),
            pooler_time: self.pooler.as_ref().map(|it| usage::family_time(it.process_id())),
            processes: try_join_all(self.processes.iter_mut().map(status)).await?,
        })
    }

    fn server_id(&self) -> Result<u32> {
        self.server.process_id().context("the server has ended")
    }
}

/// Gives the writes a second.
async fn saturate(url: &str, length: Duration) -> Result<f64> {
    let sessions = connect_all(Driver::Rollkeep, url, Workload::Writers).await?;
    let sample =
        Benchmark::prepare(Workload::Writers, "/bench", &sessions).await?.run(length).await?;
    sessions[0].close().await?;
    Ok(sample.rate())
}
