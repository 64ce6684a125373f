//! Local copies whose changes stop arriving although the client stays connected.

use anyhow::{Context, Result, ensure};
use rollkeep::{Client, ConnectionState, ErrorKind};
use rollkeep_test_servers::{Kind, PASSWORD, Trial};

use crate::{
    SERVERS,
    checks::{soon, until},
    site::Site,
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        a_copy_that_may_not_read_the_log_says_so: SERVERS,
        a_copy_says_so_while_only_the_log_is_locked: SERVERS,
    ]
}

async fn a_copy_that_may_not_read_the_log_says_so(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let (writer, user) = (site.client().await?, &site.database);
    let password = if site.is_postgres() { "PASSWORD" } else { "IDENTIFIED BY" };
    let grant =
        |table| format!("GRANT SELECT, INSERT, UPDATE, DELETE ON registry_{table} TO {user};");
    let grants = ["data", "client_heartbeat", "data_change_event", "meta"].map(grant).concat();
    site.sql(&format!("CREATE USER {user} {password} '{PASSWORD}'; {grants}")).await?;
    let reader = Client::connect(site.config().set("user", user)).await?;
    let mirror = reader.mirror("/settings").await?;
    let mut view = reader.group::<()>("/group")?.view().await?;
    ensure!(mirror.stale_reason().is_none() && reader.health().stale_subscriptions == 0);

    site.sql(&format!("REVOKE SELECT ON registry_data_change_event FROM {user}")).await?;
    writer.put("/settings/mode", "new").await?;
    let _member = writer.group("/group")?.join("node", &()).await?;
    let reason = soon("the mirror's staleness", mirror.stale()).await?;
    let names_the_log = reason.to_string().contains("registry_data_change_event");
    ensure!(reason.kind() == ErrorKind::Denied && names_the_log, "{reason:?}");
    while view.stale_reason().is_none() {
        soon("a wake-up of the view", view.changed()).await??;
    }
    ensure!(reader.state() == ConnectionState::Connected);
    ensure!(reader.health().stale_subscriptions == 2);

    site.sql(&grant("data_change_event")).await?;
    until("the mirror's recovery", async || Ok(mirror.stale_reason().is_none())).await?;
    ensure!(mirror.get("/settings/mode").context("it is not current")?.value == "new");
    while view.stale_reason().is_some() {
        soon("a wake-up of the view", view.changed()).await??;
    }
    ensure!(view.get("node").is_some() && reader.health().stale_subscriptions == 0);
    Ok(())
}

async fn a_copy_says_so_while_only_the_log_is_locked(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let writer = site.client().await?;
    // This client polls so rarely that it reads the log only when it opens a watch.
    let config = site.config().set("wake-up", "poll").set("poll-interval", "10m");
    let reader = Client::connect(config.set("heartbeat-refresh-interval", "3s")).await?;
    let mirror = reader.mirror("/settings").await?;
    writer.put("/settings/mode", "new").await?;

    let mut holder = site.admin().await?;
    holder
        .run(match kind {
            Kind::Postgres => "BEGIN; LOCK TABLE registry_data_change_event",
            _ => "LOCK TABLES registry_data_change_event WRITE",
        })
        .await?;
    let other = reader.clone();
    let second_watch = tokio::spawn(async move { other.mirror("/other").await });
    let reason = soon("the mirror's staleness", mirror.stale()).await?;
    second_watch.abort();
    let names_the_log = reason.to_string().contains("registry_data_change_event");
    ensure!(reason.kind() == ErrorKind::Unavailable && names_the_log, "{reason:?}");
    ensure!(reader.state() == ConnectionState::Connected);
    ensure!(mirror.get("/settings/mode").is_none(), "the mirror was not out of date");

    drop(holder);
    until("the mirror's recovery", async || Ok(mirror.stale_reason().is_none())).await?;
    ensure!(mirror.get("/settings/mode").context("it is not current")?.value == "new");
    Ok(())
}
