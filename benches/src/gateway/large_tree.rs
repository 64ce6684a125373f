//! The memory that a large tree takes, and the time to start on it and to take it over.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep_test_servers::Server;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use zookeeper_client::{Acls, Client, CreateMode};

use super::process::GatewayProcess;
use crate::{options::Options, report, usage};

const NODES_PER_DIRECTORY: usize = 1000;
const DATA: [u8; 100] = [b'x'; 100];

#[derive(Serialize)]
struct Row {
    server: String,
    nodes: usize,
    fill_s: f64,
    resident_mb: f64,
    /// What the JVM's heap holds after a full collection.
    live_heap_mb: Option<f64>,
    /// From the start of a process until it answers.
    start_s: f64,
    /// From killing the serving gateway until the standby answers.
    takeover_s: Option<f64>,
}

pub async fn run(databases: &[&Server], zookeeper: &Server, options: &Options) -> Result<()> {
    let (nodes, mut rows) = (options.size(1_000_000, 2000), Vec::new());
    for server in databases {
        for nodes in [nodes / 10, nodes] {
            eprintln!("gateway: {nodes} nodes on {}", server.kind());
            rows.push(on_gateway(server, nodes, options).await?);
        }
    }
    eprintln!("gateway: {nodes} nodes on ZooKeeper");
    rows.push(on_zookeeper(zookeeper, nodes).await?);
    report::write("gateway-tree", &rows, options)
}

async fn on_gateway(server: &Server, nodes: usize, options: &Options) -> Result<Row> {
    let url = format!("{}?table-prefix=tree{nodes}_", server.url());
    let first = GatewayProcess::start_serving(&url).await?;
    let fill_s = fill(&first.address, nodes).await?;
    let mut standby = GatewayProcess::start(&url).await?;
    // Lets a checkpoint that is under way finish.
    sleep(Duration::from_millis(options.size(8000, 100))).await;
    let resident_mb = usage::resident_megabytes(first.id)?;

    let killed = Instant::now();
    drop(first);
    standby.wait_until_it_serves().await?;
    let takeover_s = Some(killed.elapsed().as_secs_f64());
    standby.stop().await?;

    let started = Instant::now();
    let again = GatewayProcess::start_serving(&url).await?;
    let start_s = started.elapsed().as_secs_f64();
    check(&again.address, nodes).await?;
    again.stop().await?;
    let server = format!("gateway on {}", server.kind());
    Ok(Row { server, nodes, fill_s, resident_mb, live_heap_mb: None, start_s, takeover_s })
}

async fn on_zookeeper(server: &Server, nodes: usize) -> Result<Row> {
    let address = server.setup().address().to_string();
    let fill_s = fill(&address, nodes).await?;
    let id = server.process_id().context("ZooKeeper has ended")?;
    let resident_mb = usage::resident_megabytes(id)?;
    let live_heap_mb = Some(live_heap_megabytes(id)?);
    server.stop()?;
    let started = Instant::now();
    server.restart()?;
    let start_s = started.elapsed().as_secs_f64();
    check(&address, nodes).await?;
    let server = "ZooKeeper".to_owned();
    Ok(Row { server, nodes, fill_s, resident_mb, live_heap_mb, start_s, takeover_s: None })
}

/// Creates the nodes with a multi for each directory, and returns the seconds that it took.
async fn fill(address: &str, nodes: usize) -> Result<f64> {
    let (client, began) = (connect(address).await?, Instant::now());
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    client.create("/data", b"", &persistent).await?;
    let directory = async |first: usize| {
        let mut multi = client.new_multi_writer();
        let directory = format!("/data/{:04}", first / NODES_PER_DIRECTORY);
        multi.add_create(&directory, &DATA, &persistent)?;
        for number in first + 1..nodes.min(first + NODES_PER_DIRECTORY) {
            multi.add_create(&format!("{directory}/node-{number:07}"), &DATA, &persistent)?;
        }
        anyhow::Ok(multi.commit().await.map(drop)?)
    };
    let firsts = stream::iter((0..nodes).step_by(NODES_PER_DIRECTORY));
    firsts.map(directory).buffer_unordered(2).try_collect::<()>().await?;
    Ok(began.elapsed().as_secs_f64())
}

async fn check(address: &str, nodes: usize) -> Result<()> {
    let found = connect(address).await?.count_descendants_number("/data").await?;
    ensure!(found == nodes, "{found} of {nodes} nodes are there");
    Ok(())
}

async fn connect(address: &str) -> Result<Client> {
    Ok(Client::connector().with_session_timeout(Duration::from_secs(40)).connect(address).await?)
}

fn live_heap_megabytes(id: u32) -> Result<f64> {
    let output = Command::new("jcmd").args([&id.to_string(), "GC.class_histogram"]).output()?;
    let text = String::from_utf8(output.stdout)?;
    // The last line is `Total OBJECTS BYTES`.
    let bytes = text.split_whitespace().last().and_then(|it| it.parse::<f64>().ok());
    Ok(bytes.with_context(|| format!("jcmd printed {text:?}"))? / usage::MEGABYTE)
}
