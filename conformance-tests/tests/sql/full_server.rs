//! Servers that have few connections, or none to spare.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use rollkeep::{
    Client, ConnectionState, Key,
    api::{Commit, Write},
};
use rollkeep_test_servers::{Kind, Setup, Trial};
use sqlx::{Connection, MySqlConnection, PgConnection};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    POSTGRES, SERVERS,
    checks::{follow, hears, until},
    site::{Admin, Site, session},
};

const SESSION_TIMEOUT: Duration = Duration::from_secs(8);

pub fn tests() -> Vec<Trial> {
    crate::tests![
        eighty_clients_fit_a_stock_server: POSTGRES,
        a_full_server_costs_no_session: SERVERS,
        a_timeout_or_a_large_read_does_not_cost_the_connection: SERVERS,
    ]
}

async fn eighty_clients_fit_a_stock_server(kind: Kind) -> Result<()> {
    let site = Site::on(Setup::new(kind)?.option("max_connections", 100))?;
    let config = site.config().set("connection-timeout", "60s").set("request-timeout", "60s");
    let join = async |number: usize| {
        let client =
            Client::connect(config.clone().set("heartbeat-refresh-interval", "3s")).await?;
        let registration = client.register(format!("/members/{number}"), "up").await?;
        let inbox = follow(&client, &format!("/inboxes/{number}")).await?;
        anyhow::Ok((client, registration, inbox))
    };
    let mut members: Vec<_> = stream::iter(0..80).map(join).buffered(4).try_collect().await?;
    until("one connection for each", async || Ok(site.connections("%").await?.len() == 80)).await?;

    let write_to_next = async |number: usize| {
        let key = format!("/inboxes/{}/mail", (number + 1) % 80);
        members[number].0.put(key, "x").await
    };
    try_join_all((0..80).map(write_to_next)).await?;
    for (number, (_, registration, inbox)) in members.iter_mut().enumerate() {
        hears(inbox, &format!("+/inboxes/{number}/mail")).await?;
        ensure!(registration.is_held());
    }
    Ok(())
}

/// Another program takes every connection that becomes free. Meanwhile the client's calls wait for
/// locks, are dropped, and fail.
async fn a_full_server_costs_no_session(kind: Kind) -> Result<()> {
    let site = Site::on(Setup::new(kind)?.option("max_connections", 20))?;
    let config = site.config().set("session-timeout", format!("{SESSION_TIMEOUT:?}"));
    let client = Client::connect(config.set("request-timeout", "3s")).await?;
    let (guard, session) = (client.lock("/lock").acquire().await?, client.session());
    let mut events = follow(&client, "/data").await?;
    until("one connection", async || Ok(site.connections("%").await?.len() == 1)).await?;
    let mut admin = site.admin().await?;
    let _other_program = take_every_connection(&site).await?;

    let (lock_table, unlock) = match kind {
        Kind::Postgres => ("BEGIN; LOCK TABLE registry_data", "ROLLBACK"),
        _ => ("LOCK TABLES registry_data WRITE", "ROLLBACK; UNLOCK TABLES"),
    };
    for lock in ["BEGIN; SELECT id FROM registry_meta FOR UPDATE", lock_table] {
        admin.run(lock).await?;
        let call_without_end = async |give_up_after: u64| loop {
            let calls = async { tokio::join!(client.put("/blocked", "x"), client.get("/blocked")) };
            let _ = timeout(Duration::from_millis(give_up_after), calls).await;
            sleep(Duration::from_millis(10)).await;
        };
        let calls = async { tokio::join!(call_without_end(100), call_without_end(5000)) };
        let _ = timeout(SESSION_TIMEOUT + Duration::from_secs(1), calls).await;
        admin.run(unlock).await?;
        ensure!(guard.is_held() && client.session() == session, "the lock was lost to `{lock}`");
    }

    until("the client to be ready", async || Ok(client.state() == ConnectionState::Connected))
        .await?;
    until("a write", async || Ok(client.put("/data/after", "x").await.is_ok())).await?;
    hears(&mut events, "+/data/after").await?;
    try_join_all((0..50).map(|_| client.get("/data/after"))).await?;
    ensure!(guard.is_held());
    Ok(())
}

async fn a_timeout_or_a_large_read_does_not_cost_the_connection(kind: Kind) -> Result<()> {
    let site = Site::on(Setup::new(kind)?.option("max_connections", 20))?;
    let reader = Client::connect(site.config().set("request-timeout", "120s")).await?;
    for number in 0..36 {
        reader.put(format!("/big/{number}"), vec![7; 512 * 1024]).await?;
    }
    // This is shorter than the server's wait for a lock.
    let writer = session(site.config().set("request-timeout", "2s")).await?;
    let mut before = Vec::new();
    until("one connection for each", async || {
        before = site.connections("%").await?;
        Ok(before.len() == 2)
    })
    .await?;
    let mut admin = site.admin().await?;
    let other_program = take_every_connection(&site).await?;

    admin.run("BEGIN; SELECT id FROM registry_meta FOR UPDATE").await?;
    let put = Commit::new([], [Write::Put(Key::parse("/blocked")?, "x".into())]);
    ensure!(writer.commit(put).await.is_err());
    admin.run("ROLLBACK").await?;
    writer.heartbeat().await?;
    ensure!(reader.list("/big").await?.len() == 36);

    drop(other_program);
    let are_open = async || {
        let open = site.connections("%").await.unwrap_or_default();
        Ok(before.iter().all(|id| open.contains(id)))
    };
    until("the same connections", are_open).await
}

/// Returns once the server has refused a connection. The task goes on trying.
async fn take_every_connection(site: &Site) -> Result<AbortOnDropHandle<()>> {
    let (url, is_postgres) = (site.url(), site.is_postgres());
    let (refused, mut was_refused) = tokio::sync::watch::channel(false);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut taken = Vec::new();
        loop {
            let connection = match is_postgres {
                true => PgConnection::connect(&url).await.map(Admin::Postgres),
                false => MySqlConnection::connect(&url).await.map(Admin::MySql),
            };
            refused.send_replace(connection.is_err());
            taken.extend(connection);
            sleep(Duration::from_millis(20)).await;
        }
    }));
    was_refused.wait_for(|&refused| refused).await?;
    Ok(task)
}
