//! What locks and subscriptions cost the server, by its own counters.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rollkeep::{Client, Scope};
use rollkeep_test_servers::{Kind, Server, Trial};

use crate::frame::{case, config, connect, counter, expect_event, until};

pub fn trials() -> Vec<Trial> {
    vec![
        case!(Kind::ZooKeeper, a_turn_with_a_lock_takes_few_requests),
        case!(Kind::Etcd, watches_share_a_stream_and_end_alone),
    ]
}

async fn a_turn_with_a_lock_takes_few_requests(kind: Kind) -> Result<()> {
    const TURNS: usize = 50;
    let server = Server::start(kind)?;
    let quiet = config(server.url()).set("session-timeout", "1m");
    let clients = try_join_all((0..8).map(|_| Client::connect(quiet.clone()))).await?;
    let take_turns = async |client: &Client| {
        for _ in 0..TURNS {
            client.lock("/lock").acquire().await?.release().await?;
        }
        anyhow::Ok(())
    };
    // One request more than the lock needs, for heartbeats and for creating its directory.
    for (contenders, most) in [(1, 4), (8, 7)] {
        let before = counter(&server, "srvr", "Received:")?;
        try_join_all(clients[..contenders].iter().map(take_turns)).await?;
        let requests = counter(&server, "srvr", "Received:")? - before;
        let turns = contenders * TURNS;
        ensure!(requests < most * turns, "{turns} turns took {requests} requests");
    }
    Ok(())
}

async fn watches_share_a_stream_and_end_alone(kind: Kind) -> Result<()> {
    const WATCHES: usize = 300;
    let server = Server::start(kind)?;
    let metric = |name| {
        counter(&server, "GET /metrics HTTP/1.0\r\n\r\n", &format!("etcd_debugging_mvcc_{name} "))
    };
    let client = connect(&server, "shared").await?;
    let subscribe = |number| client.subscribe(format!("/{number}"), Scope::Key);
    let mut subscriptions = try_join_all((0..WATCHES).map(subscribe)).await?;
    assert_eq!(metric("watch_stream_total")?, 1);
    let watches = metric("watcher_total")?;
    ensure!(watches >= WATCHES);

    let mut kept = subscriptions.swap_remove(7);
    drop(subscriptions);
    until("the cancels", async || Ok(metric("watcher_total")? == watches - (WATCHES - 1))).await?;
    client.put("/6", "other").await?;
    client.put("/7", "own").await?;
    ensure!(!expect_event(&mut kept, "added /7=own").await?.is_resync());
    Ok(client.close().await?)
}
