//! The same operations on two servers of a kind, of which one holds ten times the keys.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rollkeep::Client;
use rollkeep_test_servers::{Kind, Server};
use rollkeep_workloads::{Benchmark, Workload};
use serde::Serialize;

use crate::{
    options::Options,
    report::{self, median},
    stores,
};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    Get,
    Put,
    /// The names in a directory of a hundred keys.
    Children,
    /// A mirror of all the keys.
    Snapshot,
}

#[derive(Serialize)]
struct Row {
    store: &'static str,
    operation: Operation,
    small_ms: f64,
    large_ms: f64,
    ratio: f64,
}

struct Filled {
    client: Client,
    keys: usize,
    _server: Server,
}

pub async fn run(options: &Options) -> Result<()> {
    let (keys, mut rows) = (options.size(10_000, 100), Vec::new());
    for &kind in &options.stores {
        let small = Filled::start(kind, keys, options).await?;
        let large = Filled::start(kind, 10 * keys, options).await?;
        for operation in [Operation::Get, Operation::Put, Operation::Children, Operation::Snapshot]
        {
            let (mut smalls, mut larges) = (Vec::new(), Vec::new());
            for _ in 0..options.rounds() {
                smalls.push(small.milliseconds(operation, options).await?);
                larges.push(large.milliseconds(operation, options).await?);
            }
            let (small_ms, large_ms) = (median(smalls), median(larges));
            let (store, ratio) = (kind.name(), large_ms / small_ms);
            rows.push(Row { store, operation, small_ms, large_ms, ratio });
        }
        small.client.close().await?;
        large.client.close().await?;
    }
    report::write("scale", &rows, options)
}

impl Filled {
    async fn start(kind: Kind, keys: usize, options: &Options) -> Result<Self> {
        let server = stores::setup(kind, options)?.start()?;
        let client = Client::connect(stores::config(&server.url())).await?;
        stores::fill(&client, keys).await?;
        Ok(Self { client, keys, _server: server })
    }

    async fn milliseconds(&self, operation: Operation, options: &Options) -> Result<f64> {
        let (client, keys) = (self.client.clone(), self.keys);
        let sessions = [Arc::new(client.clone()) as _];
        let benchmark = match operation {
            Operation::Get => Benchmark::prepare(Workload::Get, "/data/0", &sessions).await?,
            Operation::Put => Benchmark::prepare(Workload::Put, "/data/0", &sessions).await?,
            Operation::Children | Operation::Snapshot => Benchmark::from_operation(move || {
                let client = client.clone();
                async move {
                    match operation {
                        Operation::Children => {
                            ensure!(client.children("/data/0").await?.len() == 100)
                        }
                        _ => ensure!(client.mirror("/data").await?.entries().len() == keys),
                    }
                    Ok(())
                }
            }),
        };
        Ok(benchmark.run(options.window() / 4).await?.milliseconds(0.5))
    }
}
