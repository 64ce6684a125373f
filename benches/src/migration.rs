//! How long a live migration holds up writes.
//!
//! Every client of the cluster holds a registration, follows the others', and writes every 20 ms.
//! The pause is the longest that one of those writes took.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{TryStreamExt, future::try_join_all};
use rollkeep::{Client, migration::Migration};
use rollkeep_test_servers::{Kind, Server};
use rollkeep_workloads::VALUE;
use serde::Serialize;
use tokio::{sync::watch, task::JoinSet, time::sleep};

use crate::{options::Options, report, stores};

const WRITE_INTERVAL: Duration = Duration::from_millis(20);
/// Each store is moved to the next, and the last to the first.
const TOUR: [Kind; 4] = [Kind::ZooKeeper, Kind::Postgres, Kind::Etcd, Kind::MySql];

#[derive(Serialize)]
struct Row {
    from: &'static str,
    to: &'static str,
    median_s: f64,
    longest_s: f64,
    pauses: Vec<f64>,
}

pub async fn run(options: &Options) -> Result<()> {
    let kinds = TOUR.into_iter().filter(|kind| options.stores.contains(kind));
    let start = |kind| stores::setup(kind, options)?.start();
    let servers: Vec<Server> = kinds.map(start).collect::<Result<_>>()?;
    let mut rows = Vec::new();
    for (from, to) in servers.iter().zip(servers.iter().cycle().skip(1)) {
        let mut pauses = Vec::new();
        for round in 0..options.rounds() {
            let namespace = format!("{}-{round}", from.kind());
            pauses.push(pause(from, to, &namespace, options).await?.as_secs_f64());
        }
        rows.push(Row {
            from: from.kind().name(),
            to: to.kind().name(),
            median_s: report::median(pauses.iter().copied()),
            longest_s: pauses.iter().copied().fold(0.0, f64::max),
            pauses,
        });
    }
    report::write("migration", &rows, options)
}

async fn pause(from: &Server, to: &Server, namespace: &str, options: &Options) -> Result<Duration> {
    let next = format!("{namespace}-next");
    let source = stores::config(&from.url()).set("namespace", namespace);
    let target = stores::config(&to.url()).set("namespace", &next);
    let moving = source.clone().set("next.url", to.url()).set("next.namespace", next);
    let connect = |_| Client::connect(moving.clone());
    let clients = try_join_all((0..options.size(20, 2)).map(connect)).await?;
    stores::fill(&clients[0], options.size(10_000, 100)).await?;

    let (stop, mut writers) = (watch::Sender::new(false), JoinSet::new());
    for (number, client) in clients.into_iter().enumerate() {
        let held = (
            client.register(format!("/nodes/{number}"), VALUE).await?,
            client.mirror("/nodes").await?,
        );
        let stop = stop.subscribe();
        writers.spawn(async move {
            let (mut longest, mut is_last) = (Duration::ZERO, false);
            while !is_last {
                sleep(WRITE_INTERVAL).await;
                // So that every client's last write goes to the target.
                is_last = *stop.borrow();
                let began = Instant::now();
                client.put(format!("/written/{number}"), VALUE).await?;
                longest = longest.max(began.elapsed());
            }
            anyhow::Ok((longest, client, held))
        });
    }
    Migration::new(source, target).run().try_collect::<Vec<_>>().await?;
    stop.send_replace(true);
    let mut pause = Duration::ZERO;
    for writer in writers.join_all().await {
        let (longest, client, _held) = writer?;
        pause = pause.max(longest);
        client.close().await?;
    }
    Ok(pause)
}
