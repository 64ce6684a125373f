//! With many sessions, each client limits its background queries. It must still miss nothing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use rollkeep::{
    Client, Config, ErrorKind, Key, Scope,
    api::{Change, Watch},
};
use rollkeep_test_servers::{Kind, Trial};
use tokio::time::timeout;

use crate::{
    ALL,
    checks::{follow, hears, is_failure, soon, until},
    site::{Site, session},
};

/// Three values of this size are more than one poll searches.
const LARGE_VALUE: [u8; 400 << 10] = [7; _];

pub fn tests() -> Vec<Trial> {
    crate::tests![
        polling_a_long_log_in_steps_misses_no_change: ALL,
        polling_in_steps_notices_a_restore: ALL,
        a_session_that_opened_since_the_last_full_read_is_expired: ALL,
    ]
}

/// A store with 200 sessions that never expire.
async fn crowded_site(kind: Kind) -> Result<Site> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    let row = |id| format!("({id}, 'idle', 9000000000000, 1, 1, 9000000000000)");
    let rows: Vec<String> = (1..=200).map(row).collect();
    site.sql(&format!("INSERT INTO registry_client_heartbeat VALUES {}", rows.join(", "))).await?;
    Ok(site)
}

fn polling_slowly(site: &Site) -> Config {
    site.config().set("wake-up", "poll").set("poll-interval", "2s")
}

async fn polling_a_long_log_in_steps_misses_no_change(kind: Kind) -> Result<()> {
    let site = crowded_site(kind).await?;
    let (writer, reader) = (site.client().await?, Client::connect(polling_slowly(&site)).await?);
    let mut events = follow(&reader, "/followed").await?;
    // So some steps end at a followed key, some at another key, and some have no followed key.
    let is_followed = |number: &u32| [7, 8, 10, 15, 23].contains(number);
    for number in 0..24 {
        let directory = if is_followed(&number) { "followed" } else { "other" };
        writer.put(format!("/{directory}/{number}"), &LARGE_VALUE[..]).await?;
    }
    writer.delete("/followed/7").await?;
    for number in (0..24).filter(is_followed) {
        hears(&mut events, &format!("+/followed/{number}")).await?;
    }
    hears(&mut events, "-/followed/7").await
}

async fn polling_in_steps_notices_a_restore(kind: Kind) -> Result<()> {
    let site = crowded_site(kind).await?;
    let (writer, registry) = (site.client().await?, session(polling_slowly(&site)).await?);
    let mut changes = registry.watch(Watch::new(Key::parse("/a")?, Scope::Tree)).await?;
    ensure!(soon("a snapshot", changes.try_next()).await?? == Some(Change::Synced));
    for _ in 0..4 {
        writer.put("/other", &LARGE_VALUE[..]).await?;
    }
    site.sql(
        "UPDATE registry_data_change_event SET commit_id = 7; UPDATE registry_meta SET commit_id = 7",
    )
    .await?;
    is_failure(soon("the end", changes.try_next()).await?, ErrorKind::Unavailable, "restored")
}

async fn a_session_that_opened_since_the_last_full_read_is_expired(kind: Kind) -> Result<()> {
    let site = crowded_site(kind).await?;
    let survivor = site.client().await?;
    site.sql("INSERT INTO registry_client_heartbeat VALUES (1000, 'dead', 1, 1, 1, 1)").await?;
    let count = "SELECT COUNT(*) FROM registry_client_heartbeat WHERE id = 1000";
    let expired = until("the expiry", async || Ok(site.number(count).await? == 0));
    // The next full read is at least 30 seconds away, so only the quick check can be in time.
    timeout(Duration::from_secs(25), expired).await.context("the session is still there")??;
    Ok(survivor.close().await?)
}
