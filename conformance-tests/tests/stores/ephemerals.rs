//! ZooKeeper's limit on the total length of one session's ephemeral paths.

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use rollkeep::{Client, Error, ErrorKind, Transaction};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Server, Trial, shared};

use crate::frame::{address, case, config, connect, driver, until};

const LIMIT: usize = 1_000_000;

pub fn trials() -> Vec<Trial> {
    vec![
        case!(Kind::ZooKeeper, the_server_restarts_after_the_fullest_session_expires),
        case!(Kind::ZooKeeper, deleted_keys_free_their_share),
        case!(Kind::ZooKeeper, a_full_client_replaces_its_record_and_goes_on),
    ]
}

fn key(number: usize) -> String {
    format!("/keys/{number:0900}")
}

fn is_over_limit(error: &Error) -> bool {
    error.kind() == ErrorKind::Store && error.to_string().contains("limit of 1000000 bytes")
}

async fn create(client: &Client, key: String) -> rollkeep::Result<()> {
    client.commit(Transaction::new().put_ephemeral(key, "")).await.map(drop)
}

/// Creates ephemeral keys until not even a short one fits.
async fn fill(client: &Client) -> Result<()> {
    for start in (0..1000).step_by(100) {
        let add = |transaction: Transaction, number| transaction.put_ephemeral(key(number), "");
        client.commit((start..start + 100).fold(Transaction::new(), add)).await?;
    }
    create_until_refused(client, (1000..1200).map(key)).await?;
    create_until_refused(client, (0..200).map(|number| format!("/{number}"))).await
}

async fn create_until_refused(client: &Client, keys: impl Iterator<Item = String>) -> Result<()> {
    for key in keys {
        match create(client, key).await {
            Err(error) if is_over_limit(&error) => return Ok(()),
            other => other?,
        }
    }
    bail!("the limit was never reached")
}

async fn the_server_restarts_after_the_fullest_session_expires(kind: Kind) -> Result<()> {
    let server = Server::start(kind)?;
    let proxy = Proxy::start(address(&server).to_string()).await?;
    let settings = config(format!("{}/full", server.url_at(proxy.address())));
    let client = Client::connect(settings.set("session-timeout", "20s")).await?;
    let mut guards = Vec::new();
    for start in (0..2500).step_by(100) {
        let acquire = async |number| client.lock(key(number)).acquire().await;
        for result in join_all((start..start + 100).map(acquire)).await {
            match result {
                Err(error) if is_over_limit(&error) => {}
                other => guards.push(other?),
            }
        }
    }
    let observer = connect(&server, "full").await?;
    let tickets = observer.list("/keys").await?;
    let bytes: usize = tickets.iter().map(|it| 4 + "/full".len() + it.key.as_str().len()).sum();

    proxy.link().set(Fault::Cut);
    until("the session's expiry", async || Ok(!observer.exists(&tickets[0].key).await?)).await?;
    server.kill()?;
    server.restart()?;
    ensure!(connect(&server, "full").await?.list("/keys").await?.is_empty());
    ensure!(tickets.len() == guards.len() && (LIMIT - 2000..=LIMIT).contains(&bytes), "{bytes}");
    Ok(())
}

async fn deleted_keys_free_their_share(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (client, other) = (connect(&server, "share").await?, connect(&server, "share").await?);
    fill(&client).await?;
    let mut unused = (5000..).map(key);
    let mut has_room_for_one = async || {
        create(&client, unused.next().unwrap_or_default()).await?;
        let second = create(&client, unused.next().unwrap_or_default()).await;
        ensure!(second.as_ref().is_err_and(is_over_limit), "{second:?}");
        anyhow::Ok(())
    };

    client.delete(key(0)).await?;
    has_room_for_one().await?;
    other.delete(key(1)).await?;
    has_room_for_one().await?;
    let _taken_over = other.register(key(2), "").await?;
    has_room_for_one().await?;
    driver(&server).await?.delete(&format!("/share{}", key(3)), None).await?;
    has_room_for_one().await?;

    // Neither of these makes the total grow.
    client.commit(Transaction::new().delete(key(4)).put_ephemeral(key(9000), "")).await?;
    create(&client, key(5)).await?;
    client.put(key(9001), "persistent").await?;
    Ok(client.close().await?)
}

async fn a_full_client_replaces_its_record_and_goes_on(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let proxy = Proxy::start(address(&server).to_string()).await?;
    let client =
        Client::connect(config(format!("{}/record", server.url_at(proxy.address())))).await?;
    let (session, raw) = (client.session(), driver(&server).await?);
    fill(&client).await?;

    // After a write without an answer, the client replaces its record before the next one.
    let record = async || raw.list_children("/record/.registry/clients").await;
    for round in ["/one", "/two", "/three"] {
        let before = record().await?;
        proxy.link().set(Fault::HoldReplies);
        let lose_the_reply = async {
            let path = format!("/record{round}");
            let has_landed = async || Ok(raw.check_stat(&path).await?.is_some());
            let landed = until("the write", has_landed).await;
            proxy.link().set(Fault::Cut);
            proxy.link().heal();
            landed
        };
        let (_, landed) = tokio::join!(client.create(round, ""), lose_the_reply);
        landed?;
        client.put("/next", round).await?;
        ensure!(record().await? != before);
    }
    client.delete(key(0)).await?;
    create(&client, key(5000)).await?;
    assert_eq!(client.session(), session);
    Ok(client.close().await?)
}
