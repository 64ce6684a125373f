//! A gateway that has been replaced answers nothing, even if nobody could tell it so.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rollkeep_conformance::proxy::Fault;
use rollkeep_test_servers::{Kind, Trial, soon};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::{
    case::case,
    cluster::Cluster,
    site::Site,
    wire::{Connection, Request},
};

const STORES: &[Kind] = &[Kind::Postgres, Kind::MySql];
const NODE: &str = "/value";
/// With this many, some are read before the resumed gateway's timers run.
const WAITING_READS: usize = 20;

pub fn trials() -> Vec<Trial> {
    let trials = [
        case!(a_frozen_gateway_answers_nothing_when_it_resumes).on(STORES),
        case!(a_gateway_that_is_cut_off_stops_before_the_next_serves).on(STORES),
        case!(a_gateway_that_is_cut_off_shows_no_write).on(STORES),
    ];
    trials.into_iter().flatten().collect()
}

async fn a_frozen_gateway_answers_nothing_when_it_resumes(site: &Site) -> Result<()> {
    let mut cluster = Cluster::start(site, 2, &[]).await?;
    cluster.call(Request::Create(NODE, b"old")).await?;
    let old = cluster.serving().await?;
    let mut readers = Vec::new();
    for _ in 0..WAITING_READS {
        readers.push(connect(&cluster, old).await?);
    }
    let mut writer = connect(&cluster, old).await?;
    let moving = connect(&cluster, old).await?.session();

    cluster.gateways[old].process.freeze().await?;
    let new = cluster.successor_of(old).await?;
    connect(&cluster, new).await?.ask(Request::Set(NODE, b"new")).await?;
    // These wait in the frozen gateway's sockets.
    for reader in &mut readers {
        reader.send(Request::Get(NODE)).await;
    }
    writer.send(Request::Set(NODE, b"late")).await;
    let mut returning = Connection::dial(cluster.gateways[old].address(), Some(moving)).await?;
    cluster.gateways[old].process.signal(Signal::CONT)?;

    for reader in &mut readers {
        ensure!(reader.receive().await?.is_none(), "the old gateway answered a read");
    }
    ensure!(writer.receive().await?.is_none(), "the old gateway acknowledged a write");
    ensure!(returning.await_session().await?.is_none(), "the old gateway resumed a session");
    serves_the_new_value_in_its_next_turn(&mut cluster, old).await
}

/// No write is in flight here, since reads would wait behind it.
async fn a_gateway_that_is_cut_off_stops_before_the_next_serves(site: &Site) -> Result<()> {
    let (mut cluster, proxies) = Cluster::start_behind_proxies(site, 2, &[]).await?;
    cluster.call(Request::Create(NODE, b"old")).await?;
    let old = cluster.serving().await?;
    let reading = tokio::spawn(read_until_closed(connect(&cluster, old).await?));

    proxies[old].link().set(Fault::BlackHole);
    let new = cluster.successor_of(old).await?;
    let takeover = Instant::now();
    connect(&cluster, new).await?.ask(Request::Set(NODE, b"new")).await?;

    let last_read = soon("the old gateway to close its connections", reading).await???;
    ensure!(last_read < takeover, "both gateways served for {:?}", last_read - takeover);
    site.note(format_args!("no gateway served for {:.2?}", takeover - last_read));
    proxies[old].link().heal();
    serves_the_new_value_in_its_next_turn(&mut cluster, old).await
}

async fn a_gateway_that_is_cut_off_shows_no_write(site: &Site) -> Result<()> {
    let (mut cluster, proxies) = Cluster::start_behind_proxies(site, 2, &[]).await?;
    cluster.call(Request::Create(NODE, b"old")).await?;
    let old = cluster.serving().await?;
    let (mut reader, mut writer) = (connect(&cluster, old).await?, connect(&cluster, old).await?);

    proxies[old].link().set(Fault::BlackHole);
    writer.send(Request::Set(NODE, b"unstored")).await;
    let read = async {
        while let Some(reply) = reader.call(Request::Get(NODE)).await? {
            ensure!(reply.data()? == b"old", "a read showed a write that the store has not got");
        }
        Ok(())
    };
    soon("the old gateway to close its connections", read).await??;
    ensure!(writer.receive().await?.is_none(), "a write was acknowledged without the store");
    let new = cluster.successor_of(old).await?;
    connect(&cluster, new).await?.ask(Request::Set(NODE, b"new")).await?;
    proxies[old].link().heal();
    serves_the_new_value_in_its_next_turn(&mut cluster, old).await
}

/// Gives the time at which the last read that got an answer was sent.
async fn read_until_closed(mut connection: Connection) -> Result<Instant> {
    let mut last_answered = None;
    loop {
        let sent = Instant::now();
        if connection.call(Request::Get(NODE)).await?.is_none() {
            return last_answered.context("no read was answered");
        }
        last_answered = Some(sent);
        sleep(Duration::from_millis(5)).await;
    }
}

async fn serves_the_new_value_in_its_next_turn(cluster: &mut Cluster, old: usize) -> Result<()> {
    let new = cluster.settle().await?;
    ensure!(new != old, "the old gateway serves beside the new one");
    cluster.gateways[new].process.signal(Signal::TERM)?;
    cluster.gateways[new].process.finish().await?;
    cluster.successor_of(new).await?;
    let reply = connect(cluster, old).await?.ask(Request::Get(NODE)).await?;
    ensure!(reply.data()? == b"new", "the node holds {}", reply.data()?.escape_ascii());
    Ok(())
}

async fn connect(cluster: &Cluster, index: usize) -> Result<Connection> {
    let connection = Connection::open(cluster.gateways[index].address(), None).await?;
    connection.context("the serving gateway refused a session")
}
