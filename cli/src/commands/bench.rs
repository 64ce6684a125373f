//! `rollkeep bench`: runs the project's workloads on the configured store.

use std::{sync::Arc, time::Duration};

use clap::Args;
use futures::future::join_all;
use rollkeep::{Client, Config, api::Setting};
use rollkeep_workloads::{BenchClient, Benchmark, Workload};
use serde::Serialize;

use crate::{
    arguments::parse_duration,
    context::Context,
    error::{CliError, CliResult, print_message},
    signals::Signals,
};

#[derive(Args)]
pub struct Bench {
    /// What to measure: get, put, writers-64, sessions-8, event, lock, hand-off-8 or hand-off-80
    /// [default: all except hand-off-80, which opens 80 sessions]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// How long to measure each workload, at most 30s
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_window)]
    duration: Duration,
}

#[derive(Serialize)]
struct Row {
    workload: &'static str,
    operations: u64,
    per_second: f64,
    median_ms: f64,
    p99_ms: f64,
}

/// A namespace that only this run uses, and the clients that work in it.
struct ScratchNamespace {
    namespace: String,
    config: Config,
    clients: Vec<Client>,
}

impl Bench {
    pub async fn run(mut self, context: &mut Context) -> CliResult {
        if self.workloads.is_empty() {
            self.workloads
                .extend(Workload::ALL.into_iter().filter(|it| *it != Workload::HandOff80));
        }
        let mut scratch = ScratchNamespace::new(context)?;
        let mut signals = Signals::catch()?;
        let cleanup_client =
            signals.unless_signalled(Client::connect(scratch.config.clone())).await?;
        print_message(format!("measuring in the namespace {}", scratch.namespace));
        let rows = signals.unless_signalled(self.measure(&mut scratch)).await;
        let removed = signals.unless_signalled(scratch.remove(cleanup_client)).await;
        if removed.is_err() {
            print_message(format!("keys may be left in the namespace {}", scratch.namespace));
        }
        let header = ["WORKLOAD", "PER SECOND", "MEDIAN MS", "P99 MS"];
        let cells = |row: &Row| {
            let [median, p99] = [row.median_ms, row.p99_ms].map(|time| format!("{time:.3}"));
            [row.workload.to_owned(), format!("{:.0}", row.per_second), median, p99]
        };
        context.output.table(&rows?, header, cells).await.and(removed)
    }

    async fn measure(&self, scratch: &mut ScratchNamespace) -> CliResult<Vec<Row>> {
        let mut rows = Vec::new();
        for &workload in &self.workloads {
            let failed = |cause| CliError::failed(format!("{workload}: {cause}"));
            let sessions = scratch.connect(workload.sessions()).await?;
            let benchmark =
                Benchmark::prepare(workload, "/bench", &sessions).await.map_err(failed)?;
            let sample = benchmark.run(self.duration).await.map_err(failed)?;
            scratch.disconnect().await;
            rows.push(Row {
                workload: workload.name(),
                operations: sample.count(),
                per_second: sample.rate(),
                median_ms: sample.milliseconds(0.5),
                p99_ms: sample.milliseconds(0.99),
            });
        }
        Ok(rows)
    }
}

impl ScratchNamespace {
    fn new(context: &mut Context) -> CliResult<Self> {
        let (mut config, store) = (context.config()?, context.resolve()?);
        let url = store.settings().text(&Setting::URL);
        // A bare `memory:` is a new store each time it is resolved.
        if url != config.resolve()?.settings().text(&Setting::URL) {
            config = config.url(url.unwrap_or_default());
        }
        let configured = store.settings().namespace()?;
        let parent = configured.to_string();
        let parent = parent.trim_end_matches('/');
        let namespace = format!("{parent}/rollkeep-bench/{:016x}", fastrand::u64(..));
        let config = config.set("namespace", &namespace);
        // Otherwise the run would write, and then delete, among the deployment's own keys.
        if !config.resolve()?.settings().namespace()?.root().is_below(configured.root()) {
            return Err(CliError::usage(
                "the back end overrides the `namespace` setting, so bench cannot run",
            ));
        }
        Ok(Self { namespace, config, clients: Vec::new() })
    }

    async fn connect(&mut self, count: usize) -> CliResult<Vec<Arc<dyn BenchClient>>> {
        while self.clients.len() < count {
            self.clients.push(Client::connect(self.config.clone()).await?);
        }
        Ok(self.clients.iter().map(|client| Arc::new(client.clone()) as _).collect())
    }

    /// Ignores errors: a session that cannot be closed expires, which also removes its tickets.
    async fn disconnect(&mut self) {
        join_all(self.clients.iter().map(Client::close)).await;
        self.clients.clear();
    }

    /// Deletes the run's keys. The other clients are closed first, so that none writes afterwards.
    async fn remove(&mut self, cleanup_client: Client) -> rollkeep::Result<()> {
        self.disconnect().await;
        let removed = cleanup_client.delete_tree("/bench").await;
        removed.and(cleanup_client.close().await)
    }
}

fn parse_window(text: &str) -> Result<Duration, String> {
    /// etcd keeps every write until it is compacted, so a long run could fill it.
    const LONGEST: Duration = Duration::from_secs(30);
    match parse_duration(text)? {
        window if window.is_zero() || window > LONGEST => {
            Err("give a duration between 1ms and 30s".into())
        }
        window => Ok(window),
    }
}
