//! Keys with a time to live: how each store holds them, and what other clients see of them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rollkeep::{Client, ErrorKind, Key, Scope, Transaction};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Need, Server, Setup, Trial, released_binary, shared};
use zookeeper_client::Acls;

use crate::frame::{
    address, bare_session, case, config, connect, driver, expect_event, leases, listed, until,
};

/// Longer than any test.
const HOUR: Duration = Duration::from_secs(3600);
const SECOND: Duration = Duration::from_secs(1);
/// What the id of every lease starts with that holds a key with a time to live.
const TTL_LEASE: &str = "747490";

pub fn trials() -> Vec<Trial> {
    let released = || Need::new("released", released_binary().map(drop));
    vec![
        case!(Kind::ZooKeeper, a_server_without_ttl_nodes_refuses_and_nothing_else_is_lost),
        case!(Kind::ZooKeeper, the_znode_has_a_mark_in_its_stat_and_its_time_in_its_acl),
        case!(Kind::ZooKeeper, an_overdue_key_stays_until_the_server_looks_for_it),
        case!(Kind::ZooKeeper, a_plain_put_starts_the_time_again),
        case!(Kind::ZooKeeper, a_released_client_sees_a_persistent_key, released()),
        case!(Kind::Etcd, a_plain_put_keeps_the_deadline_and_a_restart_renews_it),
        case!(Kind::Etcd, no_lease_is_left_without_a_key),
        case!(Kind::Etcd, a_write_that_comes_after_its_lease_does_not_end_the_session),
        case!(Kind::Etcd, a_released_client_sees_an_ephemeral_key, released()),
    ]
}

async fn a_server_without_ttl_nodes_refuses_and_nothing_else_is_lost(kind: Kind) -> Result<()> {
    let server = Server::start(kind)?;
    let client = connect(&server, "plain").await?;
    let (session, registration) = (client.session(), client.register("/node", "up").await?);
    client.put("/old", "1").await?;
    for key in ["/old", "/node", "/new/below"] {
        let (refused, other) =
            tokio::join!(client.put_with_ttl(key, "2", HOUR), client.put("/other", key));
        other?;
        let error = refused.err().context("it was stored")?;
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        ensure!(error.to_string().contains("extendedTypesEnabled"), "{error}");
    }
    assert_eq!(listed(&client, "/").await?, ["/node=up", "/old=1", "/other=/new/below"]);
    assert_eq!(client.session(), session);
    ensure!(registration.is_held());
    Ok(())
}

async fn the_znode_has_a_mark_in_its_stat_and_its_time_in_its_acl(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (client, raw) = (connect(&server, "ttl-format").await?, driver(&server).await?);
    client.put_with_ttl("/flag", "on", HOUR + Duration::from_micros(1)).await?;
    let (data, stat) = raw.get_data("/ttl-format/flag").await?;
    assert_eq!(data, b"on");
    assert_eq!((stat.version, stat.cversion, stat.num_children), (1, 2, 0));
    assert_eq!((stat.pzxid, stat.ephemeral_owner), (stat.czxid, 0));
    let (acl, _) = raw.get_acl("/ttl-format/flag").await?;
    let ids: Vec<_> = acl.iter().map(|entry| entry.id()).collect();
    assert_eq!(ids, ["anyone", "rollkeep-ttl-3600001:none"]);
    assert_eq!(raw.get_data("/ttl-format/.registry/zookeeper").await?.1.version, 1);

    raw.set_acl("/ttl-format/flag", &Acls::anyone_all(), None).await?;
    ensure!(has_ttl(&client, "/flag").await?);
    assert_eq!(client.time_to_live("/flag").await.map_err(|it| it.kind()), Err(ErrorKind::Store));
    Ok(())
}

async fn an_overdue_key_stays_until_the_server_looks_for_it(kind: Kind) -> Result<()> {
    let setup = Setup::new(kind)?.option("extendedTypesEnabled", true);
    let server = setup.java_property("znode.container.checkIntervalMs", i32::MAX).start()?;
    let client = connect(&server, "late").await?;
    client.put_with_ttl("/flag", "", SECOND).await?;
    let is_overdue = async || Ok(client.time_to_live("/flag").await? == Some(Duration::ZERO));
    until("the time to pass", is_overdue).await?;
    client.close().await?;

    server.restart()?;
    let client = connect(&server, "late").await?;
    ensure!(has_ttl(&client, "/flag").await?);
    assert_eq!(client.time_to_live("/flag").await?, Some(Duration::ZERO));
    Ok(())
}

async fn a_plain_put_starts_the_time_again(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let client = connect(&server, "ttl-put").await?;
    store_and_wait(&client).await?;
    let put = Instant::now();
    client.put("/flag", "new").await?;
    // The server's clock counts whole milliseconds.
    ensure!(time_left(&client).await? + put.elapsed() + Duration::from_millis(10) >= HOUR);
    Ok(())
}

async fn a_plain_put_keeps_the_deadline_and_a_restart_renews_it(kind: Kind) -> Result<()> {
    let server = Server::start(kind)?;
    let client = connect(&server, "").await?;
    let left = store_and_wait(&client).await?;
    client.put("/flag", "new").await?;
    ensure!(time_left(&client).await? <= left);
    client.close().await?;

    let restart = Instant::now();
    server.restart()?;
    let client = connect(&server, "").await?;
    ensure!(time_left(&client).await? + restart.elapsed() >= HOUR);
    Ok(())
}

async fn no_lease_is_left_without_a_key(kind: Kind) -> Result<()> {
    let server = Server::start(kind)?;
    // A call waits only briefly for its revokes, so they may end after it.
    let left = async |count| {
        until(&format!("{count} leases"), async || Ok(ttl_leases(&server)? == count)).await
    };
    let client = connect(&server, "").await?;
    for (key, value) in [("/a", "1"), ("/a", "2"), ("/b", "1"), ("/c", "1")] {
        client.put_with_ttl(key, value, HOUR).await?;
    }
    let refused = client.commit(Transaction::new().if_absent("/a").put_with_ttl("/a", "3", HOUR));
    assert_eq!(refused.await.map_err(|it| it.kind()), Err(ErrorKind::ConditionFailed));
    let refused = client.commit(Transaction::new().if_absent("/a").delete("/a"));
    assert_eq!(refused.await.map_err(|it| it.kind()), Err(ErrorKind::ConditionFailed));
    left(3).await?;
    client.delete("/b").await?;
    let _registration = client.register("/c", "up").await?;
    left(1).await?;

    // Too many to be looked up in the transaction itself.
    let keys: Vec<_> = (0..100).map(|number| format!("/{number}")).collect();
    try_join_all(keys[95..].iter().map(|key| client.put_with_ttl(key, "", HOUR))).await?;
    left(6).await?;
    client.commit(keys.iter().fold(Transaction::new(), Transaction::delete)).await?;
    left(1).await?;
    assert_eq!(listed(&client, "/").await?, ["/a=2", "/c=up"]);
    Ok(())
}

async fn a_write_that_comes_after_its_lease_does_not_end_the_session(kind: Kind) -> Result<()> {
    let server = Server::start(kind)?;
    let proxy = Proxy::start(address(&server).to_string()).await?;
    let registry = bare_session(config(server.url_at(proxy.address()))).await?;
    let key = Key::parse("/flag")?;
    proxy.link().set(Fault::HoldReplies);
    let end_the_lease = async {
        until("the lease", async || Ok(ttl_leases(&server)? == 1)).await?;
        for lease in leases(&server)?.iter().filter(|id| id.starts_with(TTL_LEASE)) {
            server.etcdctl(&format!("lease revoke {lease}"))?;
        }
        proxy.link().heal();
        anyhow::Ok(())
    };
    let put = registry.put_with_ttl(&key, "on".into(), HOUR, Vec::new());
    let (outcome, ended) = tokio::join!(put, end_the_lease);
    ended?;
    assert_eq!(outcome.map_err(|it| it.kind()), Err(ErrorKind::Unavailable));
    ensure!(registry.get(&key).await?.is_none());
    Ok(registry.heartbeat().await?)
}

async fn a_released_client_sees_a_persistent_key(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let client = connect(&server, RELEASED).await?;
    client.put_with_ttl("/flag", "on", HOUR).await?;
    ensure!(released(&server, "export")?.contains("/flag"));
    released(&server, "put /flag off")?;
    ensure!(has_ttl(&client, "/flag").await?);
    released_watcher_hears_the_removal(&server, &client).await?;

    // Nothing stops it from giving the key a child, which wipes out the mark.
    released(&server, "put /flag/child 1")?;
    assert_eq!(listed(&client, "/").await?, ["/flag=off", "/flag/child=1"]);
    ensure!(!has_ttl(&client, "/flag").await?);
    Ok(())
}

async fn a_released_client_sees_an_ephemeral_key(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let client = connect(&server, RELEASED).await?;
    client.put_with_ttl("/flag", "on", HOUR).await?;
    let shown = released(&server, "get --json /flag")?;
    ensure!(shown.contains(&format!("\"{TTL_LEASE}")), "{shown}");
    ensure!(!released(&server, "export")?.contains("/flag"));
    released(&server, "put /flag off")?;
    ensure!(has_ttl(&client, "/flag").await?);
    let refusal = released(&server, "put /flag/child 1").err().context("it was stored")?;
    ensure!(refusal.to_string().contains("ephemeral"), "{refusal}");
    released_watcher_hears_the_removal(&server, &client).await
}

/// The namespace that the released binary is run in.
const RELEASED: &str = "ttl-released";

fn released_command(server: &Server, words: &str) -> Result<std::process::Command> {
    let mut command = server.setup().sandbox().command(released_binary()?);
    command.args(["--url", &format!("{}/{RELEASED}", server.url())]);
    command.args(["--set", "connection-timeout=30s"]).args(words.split(' '));
    Ok(command)
}

fn released(server: &Server, words: &str) -> Result<String> {
    server.setup().sandbox().run(&mut released_command(server, words)?)
}

async fn released_watcher_hears_the_removal(server: &Server, client: &Client) -> Result<()> {
    client.put_with_ttl("/brief", "1", HOUR).await?;
    let mut events = client.subscribe("/brief", Scope::Key).await?;
    expect_event(&mut events, "added /brief=1").await?;
    let mut watch = released_command(server, "watch /brief")?;
    let mut watch = server.setup().sandbox().spawn(&mut watch, "released-watch.log")?;
    watch.wait_until(|log| log.contains("added /brief 1\nsynced"))?;
    client.put_with_ttl("/brief", "2", HOUR).await?;
    expect_event(&mut events, "updated /brief=2").await?;
    // On etcd the key has a new lease, which a released client takes for a new owner.
    watch.wait_until(|log| match server.kind() {
        Kind::Etcd => log.contains("removed /brief 1\nadded /brief 2"),
        _ => log.contains("updated /brief 2"),
    })?;
    client.put_with_ttl("/brief", "2", SECOND).await?;
    until("the expiry", async || Ok(!client.exists("/brief").await?)).await?;
    watch.wait_until(|log| log.ends_with("removed /brief 2\n"))
}

/// Stores `/flag` for an hour and waits until some of that has passed. Returns the time left.
async fn store_and_wait(client: &Client) -> Result<Duration> {
    client.put_with_ttl("/flag", "old", HOUR).await?;
    until("two seconds", async || Ok(time_left(client).await? <= HOUR - 2 * SECOND)).await?;
    time_left(client).await
}

async fn time_left(client: &Client) -> Result<Duration> {
    client.time_to_live("/flag").await?.context("the key has no time to live")
}

async fn has_ttl(client: &Client, key: &str) -> Result<bool> {
    Ok(client.get(key).await?.context("the key is absent")?.has_ttl())
}

fn ttl_leases(server: &Server) -> Result<usize> {
    Ok(leases(server)?.iter().filter(|id| id.starts_with(TTL_LEASE)).count())
}
