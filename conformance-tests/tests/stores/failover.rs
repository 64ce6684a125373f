//! A cluster of three loses the member that a lock's holder is connected to.

use std::{
    panic,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use rollkeep::{Client, Scope, Transaction};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Server, Setup, Trial, shared};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::{
    cluster::Cluster,
    frame::{BOTH, address, case, config, counter, expect_event, soon, until},
};

/// Long enough for an election on a busy machine.
const SESSION_TIMEOUT: Duration = Duration::from_secs(18);

pub fn trials() -> Vec<Trial> {
    let all = |kind| {
        [
            case!(kind, sessions_and_locks_outlive_a_killed_leader),
            case!(kind, sessions_and_locks_outlive_a_frozen_leader),
            case!(kind, a_holder_leaves_a_member_that_is_cut_off),
            case!(kind, a_holder_with_no_other_member_gives_up_in_time),
            case!(kind, a_connection_that_stays_silent_is_dialled_again),
        ]
    };
    let zookeeper = case!(Kind::ZooKeeper, ticket_watches_end_without_a_panic);
    BOTH.into_iter().flat_map(all).chain([zookeeper]).collect()
}

async fn sessions_and_locks_outlive_a_killed_leader(kind: Kind) -> Result<()> {
    let cluster = Cluster::start(kind).await?;
    let leader = cluster.leader().await?;
    outlive(&cluster, leader, || cluster.members[leader].kill()).await
}

async fn sessions_and_locks_outlive_a_frozen_leader(kind: Kind) -> Result<()> {
    let cluster = Cluster::start(kind).await?;
    let leader = cluster.leader().await?;
    outlive(&cluster, leader, || cluster.members[leader].signal(Signal::STOP)).await
}

async fn a_holder_leaves_a_member_that_is_cut_off(kind: Kind) -> Result<()> {
    let cluster = Cluster::start(kind).await?;
    let follower = (cluster.leader().await? + 1) % cluster.members.len();
    outlive(&cluster, follower, || {
        cluster.isolate(follower);
        Ok(())
    })
    .await
}

/// The driver's one-shot watcher panics if it is polled after the driver was dropped.
async fn ticket_watches_end_without_a_panic(kind: Kind) -> Result<()> {
    const LOCKS: usize = 500;
    static DRIVER_PANICS: AtomicUsize = AtomicUsize::new(0);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if panic.location().is_some_and(|place| place.file().contains("zookeeper-client")) {
            DRIVER_PANICS.fetch_add(1, Ordering::Relaxed);
        }
        report(panic);
    }));
    let server = Server::start(kind)?;
    let proxy = Proxy::start(address(&server).to_string()).await?;
    let client = Client::connect(config(server.url_at(proxy.address()))).await?;
    let acquire = async |number| client.lock(format!("/{number}")).acquire().await;
    let guards = try_join_all((0..LOCKS).map(acquire)).await?;
    let watches = || counter(&server, "mntr", "zk_watch_count");
    for _ in 0..5 {
        until("the holders' watches", async || Ok(watches()? >= LOCKS)).await?;
        proxy.link().set(Fault::Cut);
        until("the end of the connection", async || Ok(watches()? == 0)).await?;
        proxy.link().heal();
    }
    assert_eq!(DRIVER_PANICS.load(Ordering::Relaxed), 0);
    ensure!(guards.iter().all(|guard| guard.is_held()));
    Ok(())
}

async fn a_holder_with_no_other_member_gives_up_in_time(kind: Kind) -> Result<()> {
    // A ZooKeeper follower then answers reads and pings for longer than the session lasts.
    let adjust = |setup: Setup| match kind {
        Kind::ZooKeeper => setup.option("syncLimit", 1200),
        _ => setup,
    };
    let cluster = Cluster::start_with(kind, adjust).await?;
    let leader = cluster.leader().await?;
    let follower = (leader + 1) % cluster.members.len();
    let connect = |member: usize| {
        Client::connect(config(cluster.members[member].url()).set("session-timeout", "9s"))
    };
    let (holder, rival) = (connect(follower).await?, connect(leader).await?);
    let guard = holder.lock("/lock").acquire().await?;
    cluster.isolate(follower);
    let successor = soon("the hand-over", rival.lock("/lock").acquire()).await??;
    ensure!(!guard.is_held() && successor.token() > guard.token());
    Ok(())
}

/// A ZooKeeper server that is starting can accept a connection and never answer on it.
async fn a_connection_that_stays_silent_is_dialled_again(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let proxy = Proxy::start(address(&server).to_string()).await?;
    let link = proxy.link();
    link.set(Fault::HoldRequests { after: 0 });
    let patient = config(format!("{}/silent", server.url_at(proxy.address())))
        .set("connection-timeout", "10m")
        .set("session-timeout", "10m");
    let connecting = tokio::spawn(Client::connect(patient));
    soon("a held request", link.holds_a_request()).await?;
    link.heal();
    Ok(soon("a second connection", connecting).await???.close().await?)
}

/// Harms the holder's member, and checks that nothing changes for longer than a session's timeout.
async fn outlive(
    cluster: &Cluster,
    victim: usize,
    harm: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (holder, _proxies) = connect_at(cluster, victim).await?;
    let (rival, _proxies) = connect_at(cluster, (victim + 1) % cluster.members.len()).await?;
    let sessions = [holder.session(), rival.session()];
    let registration = holder.register("/nodes/holder", "before").await?;
    let mut nodes = rival.subscribe("/nodes", Scope::Descendants).await?;
    expect_event(&mut nodes, "added /nodes/holder=before").await?;
    let mut orders = holder.subscribe("/order", Scope::Key).await?;
    let guard = holder.lock("/lock").acquire().await?;
    let lock = rival.lock("/lock");
    let mut waiting = tokio::spawn(async move { lock.acquire().await });
    until("a waiter", async || Ok(rival.lock("/lock").queue().await?.len() == 2)).await?;

    harm()?;
    ensure!(holder.exists("/nodes/holder").await?, "a call outlasts the failover");
    tokio::select! {
        () = guard.lost() => bail!("the holder gave the lock up"),
        taken = &mut waiting => bail!("the lock was handed on: {taken:?}"),
        () = sleep(SESSION_TIMEOUT + SESSION_TIMEOUT / 3) => {}
    }

    assert_eq!([holder.session(), rival.session()], sessions);
    holder.commit(Transaction::new().fenced(guard.fence()).put("/work", "done")).await?;
    registration.update("after").await?;
    expect_event(&mut nodes, "updated /nodes/holder=after").await?;
    rival.put("/order", "stop").await?;
    expect_event(&mut orders, "added /order=stop").await?;
    let token = guard.token();
    guard.release().await?;
    ensure!(soon("the hand-over", waiting).await???.token() > token);
    Ok(())
}

/// A client that knows every member, and starts on this one because it reaches no other.
async fn connect_at(cluster: &Cluster, first: usize) -> Result<(Client, Vec<Proxy>)> {
    let starts = cluster.members.iter().map(|member| Proxy::start(address(member).to_string()));
    let proxies = try_join_all(starts).await?;
    proxies.iter().for_each(|proxy| proxy.link().set(Fault::Cut));
    proxies[first].link().heal();
    let hosts: Vec<String> = proxies.iter().map(|proxy| proxy.address().to_string()).collect();
    let config = config(cluster.members[first].url_at(hosts.join(",")))
        .set("session-timeout", format!("{SESSION_TIMEOUT:?}"))
        .set("heartbeat-refresh-interval", "1s")
        .set("connection-timeout", "10s");
    let client = Client::connect(config).await?;
    proxies.iter().for_each(|proxy| proxy.link().heal());
    Ok((client, proxies))
}
