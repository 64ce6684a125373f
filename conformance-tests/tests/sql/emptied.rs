//! A database that comes back empty under running clients.

use std::time::Duration;

use anyhow::{Result, ensure};
use rollkeep::{Client, Config, ConnectionState, ErrorKind, api::Registry};
use rollkeep_test_servers::{Kind, Setup, Trial, USER};
use tokio::time::{Instant, sleep};

use crate::{
    ALL, POSTGRES, SERVERS,
    checks::{change, follow, is_failure, until},
    site::{Site, config, session},
    warnings,
};

const TIMEOUT: Duration = Duration::from_secs(6);

pub fn tests() -> Vec<Trial> {
    crate::tests![
        dropped_tables_are_set_up_again: ALL,
        truncated_tables_are_set_up_again: ALL,
        a_recreated_database_is_set_up_again: SERVERS,
        the_longest_timeout_is_waited_for: POSTGRES,
        nothing_is_set_up_again_when_that_is_turned_off: ALL,
        a_half_restored_database_is_left_alone: ALL,
        an_empty_database_at_another_address_is_left_alone: POSTGRES,
        a_client_between_two_sessions_waits_too: SERVERS,
        a_new_session_tries_the_host_of_the_last_one_first: POSTGRES,
    ]
}

fn brief(config: Config) -> Config {
    config.set("session-timeout", format!("{TIMEOUT:?}")).set("request-timeout", "3s")
}

async fn drop_tables(site: &Site) -> Result<()> {
    site.sql("DROP VIEW IF EXISTS registry_lock").await?;
    on_each_table(site, "DROP TABLE").await
}

async fn on_each_table(site: &Site, statement: &str) -> Result<()> {
    let tables = ["meta", "data", "client_heartbeat", "data_change_event"];
    let script = tables.map(|table| format!("{statement} registry_{table};")).concat();
    let begin = if site.server.kind() == Kind::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" };
    // PostgreSQL may find a deadlock with a client, and then rolls all of it back.
    let script = format!("{begin}; {script} COMMIT");
    until("the tables to go", async || Ok(site.sql(&script).await.is_ok())).await
}

async fn has_tables(site: &Site) -> bool {
    site.sql("SELECT 1 FROM registry_meta").await.is_ok_and(|rows| !rows.is_empty())
}

/// Checks that a client recovers by itself from `empty`, and not before its timeout is over. The
/// client has run for `age` by then.
async fn recovers(
    site: &Site,
    age: Duration,
    empty: impl Future<Output = Result<()>>,
) -> Result<()> {
    let client = Client::connect(brief(site.config())).await?;
    let registration = client.register("/members/a", "up").await?;
    let guard = client.lock("/lock").acquire().await?;
    client.put("/keys/old", "x").await?;
    let mut events = follow(&client, "/keys").await?;

    sleep(age).await;
    let emptied = Instant::now();
    empty.await?;
    until("new tables", async || Ok(has_tables(site).await)).await?;
    ensure!(emptied.elapsed() >= TIMEOUT, "the tables were made after {:?}", emptied.elapsed());
    ensure!(!guard.is_held(), "the lock is still held");

    let is_registered = async || Ok(client.exists("/members/a").await.unwrap_or(false));
    until("the registration", is_registered).await?;
    ensure!(registration.is_held());
    ensure!(change(&mut events).await? == "?-/keys/old");
    until("a write", async || Ok(client.put("/keys/new", "x").await.is_ok())).await?;
    ensure!(change(&mut events).await?.ends_with("+/keys/new"));
    ensure!(warnings::saying("tokens can repeat") == 1);
    Ok(())
}

async fn dropped_tables_are_set_up_again(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    recovers(&site, Duration::ZERO, drop_tables(&site)).await
}

/// Reads succeed on empty tables. The client reads its own record once in each timeout, and this
/// test empties the tables shortly before it does.
async fn truncated_tables_are_set_up_again(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let statement = if site.is_postgres() { "TRUNCATE" } else { "DELETE FROM" };
    recovers(&site, TIMEOUT * 2 / 3, on_each_table(&site, statement)).await
}

async fn a_recreated_database_is_set_up_again(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let outside = Site { server: site.server.clone(), database: "rollkeep".to_owned() };
    let name = &site.database;
    let (force, owner) = match site.is_postgres() {
        true => ("WITH (FORCE)", format!("OWNER {USER}")),
        false => ("", String::new()),
    };
    recovers(&site, Duration::ZERO, async {
        let witness = Client::connect(brief(site.config()).set("table-prefix", "other_")).await?;
        let drop = format!("DROP DATABASE {name} {force}");
        until("the database to go", async || Ok(outside.sql(&drop).await.is_ok())).await?;
        is_failure(witness.get("/a").await, ErrorKind::Unavailable, "")?;
        let _ = witness.close().await;
        outside.sql(&format!("CREATE DATABASE {name} {owner}")).await?;
        Ok(())
    })
    .await
}

async fn the_longest_timeout_is_waited_for(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let holder = Client::connect(site.config().set("session-timeout", "20s")).await?;
    let guard = holder.lock("/lock").acquire().await?;
    let _hasty = Client::connect(brief(site.config())).await?;
    let emptied = Instant::now();
    drop_tables(&site).await?;
    until("new tables", async || Ok(has_tables(&site).await)).await?;
    ensure!(emptied.elapsed() >= Duration::from_secs(20) && !guard.is_held());
    Ok(())
}

/// Waits until the client would have set the tables up. `bare` is a session with the same settings,
/// whose heartbeat says why it has not.
async fn keeps_waiting(client: &Client, bare: Box<dyn Registry>, reason: &str) -> Result<()> {
    until("the client to give up", async || Ok(client.state() == ConnectionState::Disconnected))
        .await?;
    sleep(TIMEOUT).await;
    is_failure(client.get("/a").await, ErrorKind::Unavailable, "")?;
    is_failure(bare.heartbeat().await, ErrorKind::Unavailable, reason)
}

async fn nothing_is_set_up_again_when_that_is_turned_off(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    let config = brief(site.config()).set("initialize-schema", "false");
    let (client, bare) = (Client::connect(config.clone()).await?, session(config).await?);
    drop_tables(&site).await?;
    keeps_waiting(&client, bare, "initialize-schema is off").await?;
    ensure!(!has_tables(&site).await);

    site.client().await?.close().await?;
    until("a write", async || Ok(client.put("/a", "x").await.is_ok())).await?;
    ensure!(warnings::saying("tokens can repeat") == 1);
    Ok(())
}

/// A dump has the table of sessions first, and this one is from before the client started.
async fn a_half_restored_database_is_left_alone(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = Client::connect(brief(site.config())).await?;
    site.sql(
        "CREATE TABLE dump AS SELECT * FROM registry_client_heartbeat; UPDATE dump SET id = 1",
    )
    .await?;
    let bare = session(brief(site.config())).await?;
    drop_tables(&site).await?;
    if site.is_postgres() {
        site.sql(&format!("ALTER TABLE dump OWNER TO {USER}")).await?;
    }
    site.sql("ALTER TABLE dump RENAME TO registry_client_heartbeat").await?;
    keeps_waiting(&client, bare, "finish restoring").await?;
    ensure!(!has_tables(&site).await);
    Ok(())
}

async fn an_empty_database_at_another_address_is_left_alone(kind: Kind) -> Result<()> {
    let (ours, empty) = (Site::on(Setup::new(kind)?)?, Site::on(Setup::new(kind)?)?);
    empty.server.stop()?;
    let hosts = format!("{},{}", ours.server.setup().address(), empty.server.setup().address());
    let config = brief(config(ours.server.url_at(hosts)));
    let (client, bare) = (Client::connect(config.clone()).await?, session(config).await?);
    client.put("/a", "x").await?;

    empty.server.restart()?;
    ours.server.stop()?;
    keeps_waiting(&client, bare, "another address").await?;
    ensure!(!has_tables(&empty).await);
    ours.server.restart()?;
    until("the old content", async || Ok(client.exists("/a").await.unwrap_or(false))).await
}

async fn a_client_between_two_sessions_waits_too(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let resolved = brief(site.config()).resolve()?;
    let (plugin, settings) = (resolved.plugin(), resolved.settings());
    plugin.open(settings).await?.close().await?;

    let emptied = Instant::now();
    drop_tables(&site).await?;
    is_failure(plugin.reopen(settings).await, ErrorKind::Unavailable, "tables are missing")?;
    until("a new session", async || Ok(plugin.reopen(settings).await.is_ok())).await?;
    ensure!(emptied.elapsed() >= TIMEOUT, "the tables were made after {:?}", emptied.elapsed());
    ensure!(warnings::saying("tokens can repeat") == 1);
    Ok(())
}

async fn a_new_session_tries_the_host_of_the_last_one_first(kind: Kind) -> Result<()> {
    let (empty, ours) = (Site::on(Setup::new(kind)?)?, Site::on(Setup::new(kind)?)?);
    empty.server.stop()?;
    let hosts = format!("{},{}", empty.server.setup().address(), ours.server.setup().address());
    let resolved = brief(config(ours.server.url_at(hosts))).resolve()?;
    let (plugin, settings) = (resolved.plugin(), resolved.settings());
    plugin.open(settings).await?.close().await?;

    empty.server.restart()?;
    until("a new session", async || Ok(plugin.reopen(settings).await.is_ok())).await?;
    ensure!(!has_tables(&empty).await);
    Ok(())
}
