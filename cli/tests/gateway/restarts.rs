//! A single gateway keeps its tree and its sessions in each kind of store.

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::{Kind, Trial};
use rustix::process::Signal;

use crate::{
    case::case,
    cluster::{Cluster, FREQUENT_CHECKPOINTS},
    site::Site,
    wire::{Connection, Reply, Request, Session},
};

/// Close to ZooKeeper's limit on a request, and more than a store takes in one value.
const LARGE_BYTES: usize = 1_048_000;
/// Enough for some to be in a checkpoint and the last ones in the journal.
const SMALL_NODES: usize = 50;

pub fn trials() -> Vec<Trial> {
    case!(nodes_and_sessions_outlast_a_stop_and_a_kill).on(&Kind::ALL)
}

async fn nodes_and_sessions_outlast_a_stop_and_a_kill(site: &Site) -> Result<()> {
    let mut cluster = Cluster::start(site, 1, &[FREQUENT_CHECKPOINTS]).await?;
    let mut connection = connect(&mut cluster, None).await?;
    let (session, mut written) = (connection.session(), Vec::new());

    for signal in [Signal::TERM, Signal::KILL] {
        written.extend(write(&mut connection, &format!("/{}", signal.as_raw())).await?);
        let process = &mut cluster.gateways[0].process;
        if signal == Signal::KILL {
            process.kill()?;
        } else {
            process.signal(signal)?;
            process.finish().await?;
        }
        process.start_again()?;
        connection = connect(&mut cluster, Some(session)).await?;
        for (path, before) in &written {
            let after = connection.ask(Request::Get(path)).await.context(path.clone())?;
            ensure!(after == *before, "{path} has other data or another Stat after {signal:?}");
        }
    }

    connection.ask(Request::Close).await?;
    let left = cluster.call(Request::Children("/")).await?.names()?;
    ensure!(!left.iter().any(|name| name.ends_with("-owned")), "the session has left {left:?}");
    Ok(())
}

/// Writes nodes whose paths begin with `top`, and gives what a read of each answers.
async fn write(connection: &mut Connection, top: &str) -> Result<Vec<(String, Reply)>> {
    let (large, owned) = (format!("{top}/large"), format!("{top}-owned"));
    let mut random = fastrand::Rng::with_seed(1);
    let data: Vec<_> = (0..LARGE_BYTES).map(|_| random.u8(..)).collect();
    connection.ask(Request::Create(top, b"first")).await?;
    connection.ask(Request::Create(&large, &data)).await?;
    ensure!(connection.ask(Request::Get(&large)).await?.data()? == data, "{large} has other data");
    connection.ask(Request::CreateEphemeral(&owned)).await?;
    let small: Vec<_> = (0..SMALL_NODES).map(|number| format!("{top}/{number}")).collect();
    for path in &small {
        connection.ask(Request::Create(path, path.as_bytes())).await?;
    }
    connection.ask(Request::Set(top, b"second")).await?;

    let mut written = Vec::new();
    for path in small.into_iter().chain([top.to_owned(), large, owned]) {
        let reply = connection.ask(Request::Get(&path)).await?;
        written.push((path, reply));
    }
    Ok(written)
}

async fn connect(cluster: &mut Cluster, resumed: Option<Session>) -> Result<Connection> {
    let serving = cluster.serving().await?;
    let connection = Connection::open(cluster.gateways[serving].address(), resumed).await?;
    connection.context("the serving gateway refused the session")
}
