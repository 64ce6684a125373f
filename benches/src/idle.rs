//! What idle clients cost an SQL server, and how much they slow a writer down. Each holds a key and
//! follows a directory of its own, and all settings are the defaults.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use rollkeep::{Client, Registration, Scope, Subscription};
use rollkeep_test_servers::Kind;
use rollkeep_workloads::{Benchmark, VALUE, Workload};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{
    database::Database,
    options::Options,
    report::{self, median},
    stores,
};

/// The figures without and with the idle clients, as medians of the rounds. A rate is in puts a
/// second.
#[derive(Serialize)]
struct Row {
    store: &'static str,
    idle_clients: usize,
    connections_each: f64,
    statements_per_s_each: f64,
    alone: f64,
    beside_idle: f64,
    ratio: f64,
    /// One more client follows the key that is written.
    followed_alone: f64,
    followed_beside_idle: f64,
    followed_ratio: f64,
    event_ms_alone: f64,
    event_ms_beside_idle: f64,
}

struct Round {
    alone: Speeds,
    beside_idle: Speeds,
    connections: u64,
    statements_per_s: f64,
}

struct Speeds {
    puts_per_s: f64,
    followed_puts_per_s: f64,
    event_ms: f64,
}

pub async fn run(options: &Options) -> Result<()> {
    let (clients, mut rows) = (options.size(90, 3), Vec::new());
    let is_server = |kind: &&Kind| matches!(kind, Kind::Postgres | Kind::MariaDb | Kind::MySql);
    for &kind in options.stores.iter().filter(is_server) {
        eprintln!("idle: {clients} clients on {kind}");
        let setup = stores::setup(kind, options)?;
        let (server, mut database) = stores::start_with_counters(kind, setup).await?;
        stores::create_as_released(&server.url(), options).await?;
        let mut rounds = Vec::new();
        for _ in 0..options.rounds() {
            rounds.push(Round::measure(&server.url(), &mut database, clients, options).await?);
        }
        let of = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure));
        rows.push(Row {
            store: kind.name(),
            idle_clients: clients,
            connections_each: of(|it| it.connections as f64) / clients as f64,
            statements_per_s_each: of(|it| it.statements_per_s) / clients as f64,
            alone: of(|it| it.alone.puts_per_s),
            beside_idle: of(|it| it.beside_idle.puts_per_s),
            ratio: of(|it| it.beside_idle.puts_per_s / it.alone.puts_per_s),
            followed_alone: of(|it| it.alone.followed_puts_per_s),
            followed_beside_idle: of(|it| it.beside_idle.followed_puts_per_s),
            followed_ratio: of(|it| {
                it.beside_idle.followed_puts_per_s / it.alone.followed_puts_per_s
            }),
            event_ms_alone: of(|it| it.alone.event_ms),
            event_ms_beside_idle: of(|it| it.beside_idle.event_ms),
        });
    }
    report::write("idle", &rows, options)
}

impl Round {
    async fn measure(
        url: &str,
        database: &mut Database,
        clients: usize,
        options: &Options,
    ) -> Result<Self> {
        let alone = Speeds::measure(url, options).await?;
        let joins = stream::iter(0..clients).map(|number| join(url, number));
        let idle: Vec<_> = joins.buffered(4).try_collect().await?;
        // Until the spare connections have closed.
        sleep(Duration::from_millis(options.size(7000, 100))).await;

        // A whole number of heartbeats and safety polls fits in this time.
        let (began, before) = (Instant::now(), database.statements().await?);
        sleep(Duration::from_millis(options.size(15_000, 100))).await;
        let statements = database.statements().await? - before;
        let statements_per_s = statements as f64 / began.elapsed().as_secs_f64();
        let connections = database.connections().await?;

        let beside_idle = Speeds::measure(url, options).await?;
        try_join_all(idle.iter().map(|(client, ..)| client.close())).await?;
        Ok(Self { alone, beside_idle, connections, statements_per_s })
    }
}

impl Speeds {
    async fn measure(url: &str, options: &Options) -> Result<Self> {
        let connect = || Client::connect(stores::config(url));
        let (writer, follower) = (connect().await?, connect().await?);
        let sessions = [Arc::new(writer.clone()) as _, Arc::new(follower.clone()) as _];
        let run = async |workload: Workload| {
            let sessions = &sessions[..workload.sessions()];
            Benchmark::prepare(workload, "/bench", sessions).await?.run(2 * options.window()).await
        };
        let puts_per_s = run(Workload::Put).await?.rate();
        let events = follower.subscribe("/bench", Scope::Descendants).await?;
        let followed_puts_per_s = tokio::select! {
            sample = run(Workload::Put) => sample?.rate(),
            ended = events.try_for_each(async |_| Ok(())) => {
                anyhow::bail!("the subscription ended: {ended:?}")
            }
        };
        let event_ms = run(Workload::Event).await?.milliseconds(0.5);
        tokio::try_join!(writer.close(), follower.close())?;
        Ok(Self { puts_per_s, followed_puts_per_s, event_ms })
    }
}

async fn join(url: &str, number: usize) -> Result<(Client, Registration, Subscription)> {
    let client = Client::connect(stores::config(url)).await?;
    let registration = client.register(format!("/nodes/{number}"), VALUE).await?;
    let inbox = client.subscribe(format!("/inboxes/{number}"), Scope::Descendants).await?;
    Ok((client, registration, inbox))
}
