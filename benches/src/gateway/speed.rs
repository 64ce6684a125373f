//! The same client on a gateway and on ZooKeeper, and direct clients on the gateway's database.

use std::{collections::BTreeMap, process::Command};

use anyhow::{Context, Result};
use rollkeep_test_servers::Server;
use rollkeep_workloads::Workload;
use serde::Serialize;

use super::process::GatewayProcess;
use crate::{
    options::Options,
    peer::Peer,
    report::{self, median},
    speed::{Subject, figure, times_as_fast, unit, window},
};

const WORKLOADS: &[Workload] =
    &[Workload::Get, Workload::Put, Workload::Writers, Workload::Sessions, Workload::HandOff80];
/// For how many windows each workload runs on ZooKeeper before it counts, so that its JVM is warm.
const WARM_UP: u32 = 5;

/// Medians of the rounds.
#[derive(Serialize)]
struct Row {
    workload: &'static str,
    store: &'static str,
    unit: &'static str,
    gateway: f64,
    zookeeper: f64,
    direct: f64,
    /// Above 1, the gateway is faster.
    speed_against_zookeeper: f64,
    speed_against_direct: f64,
}

pub async fn run(databases: &[&Server], zookeeper: &Server, options: &Options) -> Result<()> {
    let client = |address: String| {
        let start =
            move || Peer::start_own(&["subject", "rollkeep", &format!("zookeeper://{address}")]);
        Subject::new(String::new(), WORKLOADS, start)
    };
    // ZooKeeper, and then a gateway and direct clients for each database.
    let mut subjects = vec![client(zookeeper.setup().address().to_string())];
    let mut gateways = Vec::new();
    for server in databases {
        let gateway = GatewayProcess::start_serving(&server.url()).await?;
        subjects.push(client(gateway.address.clone()));
        gateways.push(gateway);
        let program = options.released.clone().map_or_else(std::env::current_exe, Ok)?;
        let mut direct = Command::new(program);
        direct.args(["subject", "rollkeep", &format!("{}?table-prefix=direct_", server.url())]);
        subjects.push(Subject::foreign(String::new(), WORKLOADS, direct));
    }

    for &workload in WORKLOADS {
        subjects[0].measure(workload, "/bench", options.window() * WARM_UP).await?;
    }
    let mut figures = BTreeMap::<(Workload, usize), Vec<f64>>::new();
    for round in 1..=options.rounds() {
        eprintln!("gateway: round {round} of {}", options.rounds());
        for &workload in WORKLOADS {
            let window = window(workload, options);
            let mut turns: Vec<_> = subjects.iter_mut().enumerate().collect();
            fastrand::shuffle(&mut turns);
            for (index, subject) in turns {
                let sample = subject.measure(workload, "/bench", window).await;
                let sample = sample.with_context(|| format!("{workload}, subject {index}"))?;
                figures.entry((workload, index)).or_default().push(figure(workload, &sample));
            }
        }
    }

    let mut rows = Vec::new();
    for &workload in WORKLOADS {
        for (number, server) in databases.iter().enumerate() {
            let [zookeeper, gateway, direct] = [0, 2 * number + 1, 2 * number + 2]
                .map(|index| median(figures[&(workload, index)].iter().copied()));
            rows.push(Row {
                workload: workload.name(),
                store: server.kind().name(),
                unit: unit(workload),
                gateway,
                zookeeper,
                direct,
                speed_against_zookeeper: times_as_fast(workload, gateway, zookeeper),
                speed_against_direct: times_as_fast(workload, gateway, direct),
            });
        }
    }
    report::write("gateway-speed", &rows, options)
}
