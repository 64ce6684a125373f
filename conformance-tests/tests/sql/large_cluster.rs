//! With many sessions, each client limits its background queries. It must still miss nothing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use rollkeep::{
    Client, Config, ErrorKind, Key, Scope,
    api::{Change, Watch},
};
use rollkeep_test_servers::{Kind, Setup, Trial};
use tokio::time::timeout;

use crate::{
    ALL, MYSQLS,
    checks::{follow, hears, is_failure, soon, until},
    site::{Site, session},
};

/// Three values of this size are more than one poll searches.
static LARGE_VALUE: [u8; 400 << 10] = [7; _];
const SESSIONS: i64 = 500;

pub fn tests() -> Vec<Trial> {
    crate::tests![
        polling_a_long_log_in_steps_misses_no_change: ALL,
        polling_in_steps_notices_a_restore: ALL,
        background_queries_read_few_rows_each: MYSQLS,
        a_session_that_opened_since_the_last_full_read_is_expired: ALL,
    ]
}

/// Adds sessions that never expire. Their ids are spread evenly, as random ones would be.
async fn crowded(site: Site) -> Result<Site> {
    site.client().await?.close().await?;
    let row = |id| format!("({id}, 'idle', 9000000000000, 1, 1, 9000000000000)");
    let rows: Vec<String> = (1..=SESSIONS).map(|it| row((it << 46) / (SESSIONS + 1))).collect();
    site.sql(&format!("INSERT INTO registry_client_heartbeat VALUES {}", rows.join(", "))).await?;
    Ok(site)
}

fn polling(site: &Site) -> Config {
    site.config().set("wake-up", "poll")
}

async fn polling_a_long_log_in_steps_misses_no_change(kind: Kind) -> Result<()> {
    let site = crowded(Site::new(kind).await?).await?;
    let (writer, reader) = (site.client().await?, Client::connect(polling(&site)).await?);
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
    let site = crowded(Site::new(kind).await?).await?;
    let (writer, registry) = (site.client().await?, session(polling(&site)).await?);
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

/// The slow query log of these servers says how many rows each statement has read.
async fn background_queries_read_few_rows_each(kind: Kind) -> Result<()> {
    const EVENTS: i64 = 30_000;
    let setup = Setup::new(kind)?.option("slow-query-log", 1).option("long-query-time", 0);
    let site = crowded(Site::on(setup.option("log-output", "TABLE"))?).await?;
    let (writer, reader) = (site.client().await?, Client::connect(polling(&site)).await?);
    let mut events = follow(&reader, "/followed").await?;
    site.sql(&format!(
        "START TRANSACTION; \
         INSERT INTO registry_data_change_event \
         SELECT m.log_position + 128 * ROW_NUMBER() OVER (), '/other', 'x', m.revision, 1, NULL, \
                7, 1, 9000000000000 \
         FROM registry_meta m, (SELECT id FROM registry_client_heartbeat LIMIT 100) a, \
              (SELECT id FROM registry_client_heartbeat LIMIT {}) b; \
         UPDATE registry_meta SET log_position = log_position + 128 * {EVENTS}, commit_id = 7; \
         COMMIT",
        EVENTS / 100
    ))
    .await?;
    writer.put("/followed/last", "x").await?;
    hears(&mut events, "+/followed/last").await?;

    let logged = async |what: &str, text: &str| {
        site.number(&format!(
            "SELECT {what} FROM mysql.slow_log \
             WHERE sql_text LIKE '{text}' AND sql_text NOT LIKE '%slow_log%'"
        ))
        .await
    };
    let polls = "%AS end_commit%";
    let most = logged("MAX(rows_examined)", polls).await?;
    ensure!((EVENTS / 10..EVENTS / 3).contains(&most), "one poll read {most} of {EVENTS} rows");
    let has_quick_check = async || Ok(logged("COUNT(*)", "%SELECT MIN(expire_time)%").await? > 0);
    until("a check that reads only two deadlines", has_quick_check).await
}

async fn a_session_that_opened_since_the_last_full_read_is_expired(kind: Kind) -> Result<()> {
    let site = crowded(Site::new(kind).await?).await?;
    let survivor = site.client().await?;
    site.sql("INSERT INTO registry_client_heartbeat VALUES (1000, 'dead', 1, 1, 1, 1)").await?;
    let count = "SELECT COUNT(*) FROM registry_client_heartbeat WHERE id = 1000";
    let expired = until("the expiry", async || Ok(site.number(count).await? == 0));
    // The next full read is at least 30 seconds away, so only the quick check can be in time.
    timeout(Duration::from_secs(25), expired).await.context("the session is still there")??;
    Ok(survivor.close().await?)
}
