//! Outages that clients must wait out, and newcomers that know nothing of them.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rollkeep::{
    Client, ConnectionState, ErrorKind, Key,
    api::{Commit, Write},
};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Setup, Trial};

use crate::{
    MYSQL, POSTGRES, SERVERS, SQLITE,
    checks::{is_failure, until},
    site::{Site, config, session},
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        a_newcomer_spares_a_cluster_that_was_cut_off: SERVERS,
        newcomers_spare_sessions_for_one_further_timeout: SQLITE,
        a_newcomer_spares_the_last_member_to_return: SQLITE,
        newcomers_spare_a_session_whose_peers_had_shorter_timeouts: SQLITE,
        a_newcomer_expires_a_session_that_was_alone: SQLITE,
        offline_mode_is_waited_out: MYSQL,
        a_read_only_database_is_waited_out: MYSQL,
        a_shortage_of_memory_is_waited_out: POSTGRES,
    ]
}

async fn a_newcomer_spares_a_cluster_that_was_cut_off(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let proxy = Proxy::start(site.server.setup().address().to_string()).await?;
    let config = config(site.in_database(site.server.url_at(proxy.address())));
    let config = config.set("session-timeout", "15s").set("connection-timeout", "60s");
    let members = try_join_all((0..10).map(|_| Client::connect(config.clone()))).await?;
    let sessions: Vec<_> = members.iter().map(Client::session).collect();

    proxy.link().set(Fault::Cut);
    let now = match site.is_postgres() {
        true => "date_part('epoch', now()) * 1000",
        false => "UNIX_TIMESTAMP(NOW(3)) * 1000",
    };
    let live = format!("SELECT COUNT(*) FROM registry_client_heartbeat WHERE expire_time >= {now}");
    until("all sessions to be overdue", async || Ok(site.number(&live).await? == 0)).await?;
    // `rollkeep ls` connects in this way.
    Client::connect_read_only(site.config()).await?.children("/").await?;
    // The first newcomer's fresh heartbeat must not mislead the second.
    let newcomers = [site.client().await?, site.client().await?];
    try_join_all(newcomers.iter().map(|newcomer| newcomer.put("/new", "x"))).await?;
    proxy.link().heal();

    let are_back = || members.iter().all(|member| member.state() == ConnectionState::Connected);
    until("the members to return", async || Ok(are_back())).await?;
    let kept = members.iter().zip(sessions).filter(|(it, before)| it.session() == *before).count();
    ensure!(kept == members.len(), "only {kept} members kept their sessions");
    Ok(())
}

/// Leaves a session that owns `key`, with a timeout of a minute. It has been open for an hour, and
/// its deadline is `seconds_left` from now. Returns that deadline.
async fn leave_session(site: &Site, key: &str, seconds_left: i64) -> Result<i64> {
    let member = session(site.config()).await?;
    member.commit(Commit::new([], [Write::PutEphemeral(Key::parse(key)?, "up".into())])).await?;
    let id = member.session().id.get();
    drop(member);
    site.number(&format!(
        "UPDATE registry_client_heartbeat SET create_time = create_time - 3600000, \
           expire_time = create_time + {seconds_left} * 1000 \
         WHERE id = {id} RETURNING expire_time"
    ))
    .await
}

async fn age_sessions(site: &Site, seconds: i64) -> Result<()> {
    let table = "registry_client_heartbeat";
    site.sql(&format!("UPDATE {table} SET expire_time = expire_time - {seconds}000"))
        .await
        .map(drop)
}

/// The members that a client sees if it connects, writes and leaves.
async fn visit(site: &Site) -> Result<usize> {
    let newcomer = site.client().await?;
    newcomer.put("/new", "x").await?;
    let members = newcomer.list("/members").await?.len();
    newcomer.close().await?;
    Ok(members)
}

async fn newcomers_spare_sessions_for_one_further_timeout(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let deadline = leave_session(&site, "/members/a", 60).await? - 110_000;
    leave_session(&site, "/members/b", 60).await?;
    age_sessions(&site, 110).await?;

    until("the sessions to expire", async || Ok(visit(&site).await? == 0)).await?;
    let removal = "SELECT MIN(create_time) FROM registry_data_change_event \
                   WHERE data_value IS NULL AND CAST(data_key AS TEXT) LIKE '/members/%'";
    let spared = site.number(removal).await? - deadline;
    ensure!(spared >= 60_000, "a session was spared for only {spared} ms");
    Ok(())
}

async fn a_newcomer_spares_the_last_member_to_return(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    leave_session(&site, "/members/back", 60).await?;
    leave_session(&site, "/members/late", -1).await?;
    ensure!(visit(&site).await? == 2, "the late member was expired");
    Ok(())
}

async fn newcomers_spare_a_session_whose_peers_had_shorter_timeouts(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let short = leave_session(&site, "/members/short", 60).await?;
    leave_session(&site, "/members/long", 60).await?;
    // Both fell silent 130 s ago. Their timeouts are 70 s and 120 s.
    site.sql(&format!(
        "UPDATE registry_client_heartbeat \
         SET session_timeout = CASE expire_time WHEN {short} THEN 70000 ELSE 120000 END; \
         UPDATE registry_client_heartbeat SET expire_time = expire_time - 60000 + session_timeout"
    ))
    .await?;
    age_sessions(&site, 130).await?;

    let (newcomer, _second) = (site.client().await?, site.client().await?);
    let is_gone = async || Ok(!newcomer.exists("/members/short").await?);
    until("the short session to expire", is_gone).await?;
    // This is longer than the time between two expiry passes.
    tokio::time::sleep(Duration::from_secs(4)).await;
    ensure!(newcomer.exists("/members/long").await?, "the long session was expired too");
    Ok(())
}

async fn a_newcomer_expires_a_session_that_was_alone(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    leave_session(&site, "/members/a", -1).await?;
    // If it were spared, that would be for longer than this test waits.
    site.sql("UPDATE registry_client_heartbeat SET session_timeout = 600000").await?;
    until("the session to expire", async || Ok(visit(&site).await? == 0)).await
}

/// Checks that a write waits through the state that `begin` starts and `end` ends.
async fn is_waited_out(site: &Site, begin: &str, end: &str, cause: &str) -> Result<()> {
    let client = Client::connect(site.config().set("request-timeout", "60s")).await?;
    let bare = session(site.config()).await?;
    site.sql(begin).await?;
    let write = Commit::new([], [Write::Put(Key::parse("/bare")?, "x".into())]);
    // The first attempt may find only that its connection was closed.
    let _ = bare.commit(write.clone()).await;
    is_failure(bare.commit(write).await, ErrorKind::Unavailable, cause)?;

    let mut put = std::pin::pin!(client.put("/key", "x"));
    let early = tokio::time::timeout(Duration::from_secs(1), &mut put).await;
    ensure!(early.is_err(), "the write did not wait: {early:?}");
    site.sql(end).await?;
    put.await?;
    Ok(())
}

async fn offline_mode_is_waited_out(kind: Kind) -> Result<()> {
    let site = Site::on(Setup::new(kind)?)?;
    let [begin, end] = ["ON", "OFF"].map(|state| format!("SET GLOBAL offline_mode = {state}"));
    is_waited_out(&site, &begin, &end, "offline mode").await
}

async fn a_read_only_database_is_waited_out(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let [begin, end] =
        [1, 0].map(|it| format!("ALTER DATABASE {} READ ONLY = {it}", site.database));
    is_waited_out(&site, &begin, &end, "read only").await
}

/// A trigger raises the server's error.
async fn a_shortage_of_memory_is_waited_out(kind: Kind) -> Result<()> {
    let begin = "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   RAISE out_of_memory;
                 END $$;
                 CREATE TRIGGER fail BEFORE INSERT ON registry_data
                 FOR EACH ROW EXECUTE FUNCTION fail()";
    let end = "DROP TRIGGER fail ON registry_data";
    is_waited_out(&Site::new(kind).await?, begin, end, "out_of_memory").await
}
