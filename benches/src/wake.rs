//! A put, and its event, after a time without any: polling has backed off, and caches are cold.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use rollkeep_workloads::{Benchmark, Workload};
use serde::Serialize;
use tokio::time::sleep;

use crate::{
    options::Options,
    report, stores,
    subject::{Driver, connect_all},
};

#[derive(Serialize)]
struct Row {
    store: String,
    put_ms: f64,
    event_ms: f64,
    longest_event_ms: f64,
    events: Vec<f64>,
}

pub async fn run(options: &Options) -> Result<()> {
    let (servers, mut targets) = (stores::start_all(options)?, Vec::new());
    for server in &servers {
        let kind = server.kind();
        targets.push((kind.to_string(), server.url()));
        // In tables of its own, since a client that polls rings no doorbell.
        let signal = stores::url_with_signal(server).map(|url| url + "&table-prefix=signal_");
        targets.extend(signal.map(|url| (format!("{kind} with signal"), url)));
    }
    let rows = try_join_all(targets.into_iter().map(|it| measure(it, options))).await?;
    report::write("wake", &rows, options)
}

async fn measure((store, url): (String, String), options: &Options) -> Result<Row> {
    let puts = times(Workload::Put, &url, Duration::from_millis(200), options).await?;
    let events = times(Workload::Event, &url, Duration::from_secs(3), options).await?;
    Ok(Row {
        store,
        put_ms: report::median(puts),
        event_ms: report::median(events.iter().copied()),
        longest_event_ms: events.iter().copied().fold(0.0, f64::max),
        events,
    })
}

/// The milliseconds of single operations, each after `quiet` and up to a second more.
async fn times(
    workload: Workload,
    url: &str,
    quiet: Duration,
    options: &Options,
) -> Result<Vec<f64>> {
    let sessions = connect_all(Driver::Rollkeep, url, workload).await?;
    let mut benchmark = Benchmark::prepare(workload, "/bench", &sessions).await?;
    benchmark.run_once().await?;
    let mut times = Vec::new();
    for _ in 0..2 * options.rounds() {
        let pause = quiet + Duration::from_millis(fastrand::u64(..1000));
        sleep(options.size(pause, Duration::ZERO)).await;
        times.push(1000.0 * benchmark.run_once().await?.as_secs_f64());
    }
    try_join_all(sessions.iter().map(|session| session.close())).await?;
    Ok(times)
}
