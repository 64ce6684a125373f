//! A heartbeat and the reaping of its session, in each order. An administrator's row lock holds the
//! reaper at the point that matters.

use std::time::Duration;

use anyhow::{Result, ensure};
use rollkeep::{
    ErrorKind, Key,
    api::{Commit, Registry, Write},
};
use rollkeep_test_servers::{Kind, Trial};

use crate::{
    SERVERS, SQLITE,
    checks::{is_failure, until},
    site::{Site, session},
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        a_heartbeat_that_comes_first_saves_the_session: SERVERS,
        a_heartbeat_that_comes_second_is_not_confirmed: SERVERS,
        a_client_that_waited_to_connect_reaps_nobody_yet: SQLITE,
    ]
}

/// A session that owns a key and is overdue, however lately the server started.
async fn overdue(kind: Kind) -> Result<(Site, Box<dyn Registry>)> {
    let site = Site::new(kind).await?;
    let victim = session(site.config()).await?;
    let write = Write::PutEphemeral(Key::parse("/member")?, "up".into());
    victim.commit(Commit::new([], [write])).await?;
    site.sql("UPDATE registry_client_heartbeat SET expire_time = 1, session_timeout = 0").await?;
    Ok((site, victim))
}

/// A session that has just connected, so it reaps at once.
async fn reaper(site: &Site) -> Result<Box<dyn Registry>> {
    session(site.config().set("heartbeat-refresh-interval", "20s")).await
}

async fn wait_for(site: &Site, statement: &str) -> Result<()> {
    until(statement, async || Ok(!site.connections(statement).await?.is_empty())).await
}

async fn a_heartbeat_that_comes_first_saves_the_session(kind: Kind) -> Result<()> {
    let (site, victim) = overdue(kind).await?;
    let mut admin = site.admin().await?;
    admin.run("BEGIN; SELECT id FROM registry_meta FOR UPDATE").await?;
    let reaper = reaper(&site).await?;
    wait_for(&site, "%FOR UPDATE%").await?;

    site.sql("UPDATE registry_client_heartbeat SET session_timeout = 60000").await?;
    victim.heartbeat().await?;
    admin.run("COMMIT").await?;
    // This commit queues for the revision row behind the reaping.
    reaper.commit(Commit::default()).await?;
    ensure!(reaper.get(&Key::parse("/member")?).await?.is_some(), "a renewed session was reaped");
    Ok(victim.heartbeat().await?)
}

async fn a_heartbeat_that_comes_second_is_not_confirmed(kind: Kind) -> Result<()> {
    let (site, victim) = overdue(kind).await?;
    let mut admin = site.admin().await?;
    admin.run("BEGIN; SELECT revision FROM registry_data FOR UPDATE").await?;
    let reaper = reaper(&site).await?;
    wait_for(&site, "%DELETE FROM registry_data %").await?;

    let mut heartbeat = victim.heartbeat();
    let early = tokio::time::timeout(Duration::from_millis(300), &mut heartbeat).await;
    ensure!(early.is_err(), "the heartbeat did not wait for the reaper: {early:?}");
    admin.run("COMMIT").await?;
    is_failure(heartbeat.await, ErrorKind::SessionExpired, "")?;
    ensure!(reaper.get(&Key::parse("/member")?).await?.is_none());
    Ok(())
}

/// On SQLite no server's recent start can be the reason.
async fn a_client_that_waited_to_connect_reaps_nobody_yet(kind: Kind) -> Result<()> {
    let (site, _victim) = overdue(kind).await?;
    site.sql("UPDATE registry_client_heartbeat SET session_timeout = 60000").await?;
    let mut admin = site.admin().await?;
    admin.run("BEGIN IMMEDIATE").await?;
    ensure!(reaper(&site).await.is_err(), "a session opened while the file was locked");
    admin.run("COMMIT").await?;

    let (late, member) = (reaper(&site).await?, Key::parse("/member")?);
    ensure!(late.get(&member).await?.is_some(), "a session was reaped for the database's stall");
    site.sql("UPDATE registry_client_heartbeat SET session_timeout = 1").await?;
    until("the grace to end", async || Ok(late.get(&member).await?.is_none())).await
}
