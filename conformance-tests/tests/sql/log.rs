//! The change log: its bounds, and readers that fall behind it.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use rollkeep::{
    Client, ErrorKind, Key, Scope,
    api::{Change, Watch},
};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Trial};

use crate::{
    ALL, SERVERS, SQLITE,
    checks::{change, follow, hears, is_failure, soon, until},
    site::{Site, config, session},
};

const EVENTS: &str = "SELECT COUNT(*) FROM registry_data_change_event";

pub fn tests() -> Vec<Trial> {
    crate::tests![
        old_events_go_and_an_idle_reader_keeps_its_place: ALL,
        young_events_go_when_the_log_is_too_large: ALL,
        a_trimmed_log_forces_a_resync: SERVERS,
        a_log_that_has_moved_on_forces_a_resync: SQLITE,
        another_history_with_the_same_positions_ends_a_watch: ALL,
        events_past_the_end_of_the_log_are_no_part_of_it: ALL,
        a_snapshot_that_shows_a_lost_write_is_never_in_sync: ALL,
        a_watch_that_is_not_read_misses_nothing_and_delays_no_other: ALL,
        each_of_very_many_watches_gets_only_its_own_changes: ALL,
        pages_of_large_values_are_cut_and_nothing_is_lost: ALL,
    ]
}

async fn old_events_go_and_an_idle_reader_keeps_its_place(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = Client::connect(site.config().set("log-retention", "4s")).await?;
    let mut events = follow(&client, "/followed").await?;
    try_join_all((0..100).map(|number| client.put(format!("/other/{number}"), "x"))).await?;
    until("the log to be trimmed", async || Ok(site.number(EVENTS).await? == 1)).await?;
    client.put("/followed/a", "x").await?;
    hears(&mut events, "+/followed/a").await
}

async fn young_events_go_when_the_log_is_too_large(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = site.client().await?;
    try_join_all((0..100).map(|number| client.put(format!("/{number}"), "x"))).await?;
    // As if 128 MiB, less a byte, had been written since the log began.
    site.sql("UPDATE registry_meta SET log_position = 134217727").await?;
    client.put("/last", "x").await?;
    until("the log to be trimmed", async || Ok(site.number(EVENTS).await? == 2)).await
}

async fn a_trimmed_log_forces_a_resync(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let proxy = Proxy::start(site.server.setup().address().to_string()).await?;
    let watcher = config(site.in_database(site.server.url_at(proxy.address())));
    let writer = Client::connect(site.config().set("log-retention", "1s")).await?;
    try_join_all(["/changed", "/gone", "/same"].map(|key| writer.put(key, "x"))).await?;
    let watcher = Client::connect(watcher).await?;
    let mut events = follow(&watcher, "/").await?;

    proxy.link().set(Fault::Cut);
    writer.put("/changed", "y").await?;
    writer.delete("/gone").await?;
    writer.put("/new", "x").await?;
    until("the log to be trimmed", async || Ok(site.number(EVENTS).await? == 1)).await?;
    proxy.link().heal();

    let mut heard = Vec::new();
    for _ in 0..3 {
        heard.push(change(&mut events).await?);
    }
    heard.sort();
    ensure!(heard == ["?+/new", "?-/gone", "?~/changed"], "{heard:?}");
    writer.put("/next", "x").await?;
    hears(&mut events, "+/next").await
}

/// SQLite has no link to cut, so one transaction stands for the changes and the trimming.
async fn a_log_that_has_moved_on_forces_a_resync(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = site.client().await?;
    client.put("/gone", "x").await?;
    let mut events = follow(&client, "/").await?;
    site.sql(
        "BEGIN IMMEDIATE; DELETE FROM registry_data WHERE data_key = CAST('/gone' AS BLOB); \
         UPDATE registry_data_change_event SET log_position = log_position + 100000; \
         UPDATE registry_meta SET log_position = log_position + 100000; COMMIT",
    )
    .await?;
    hears(&mut events, "?-/gone").await?;
    client.put("/next", "x").await?;
    hears(&mut events, "+/next").await
}

async fn another_history_with_the_same_positions_ends_a_watch(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let registry = session(site.config()).await?;
    let mut changes = registry.watch(Watch::new(Key::parse("/a")?, Scope::Tree)).await?;
    ensure!(soon("a snapshot", changes.try_next()).await?? == Some(Change::Synced));
    site.sql(
        "UPDATE registry_data_change_event SET commit_id = 7; UPDATE registry_meta SET commit_id = 7",
    )
    .await?;
    is_failure(soon("the end", changes.try_next()).await?, ErrorKind::Unavailable, "restored")
}

async fn events_past_the_end_of_the_log_are_no_part_of_it(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = site.client().await?;
    let end = site.sql("SELECT log_position, commit_id FROM registry_meta").await?.remove(0);
    client.put("/a/undone", "x").await?;
    site.sql(&format!(
        "DELETE FROM registry_data WHERE client_id IS NULL; \
         UPDATE registry_meta SET log_position = {}, commit_id = {}",
        end[0], end[1]
    ))
    .await?;
    let mut events = follow(&client, "/a").await?;
    for key in ["/a/b", "/a/c"] {
        client.put(key, "x").await?;
        hears(&mut events, &format!("+{key}")).await?;
    }
    Ok(())
}

async fn a_snapshot_that_shows_a_lost_write_is_never_in_sync(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let (client, registry) = (site.client().await?, session(site.config()).await?);
    try_join_all((0..1000).map(|number| client.put(format!("/a/{number}"), "x"))).await?;
    let mut changes = registry.watch(Watch::new(Key::parse("/a")?, Scope::Descendants)).await?;
    let version = client.put("/a/on-the-second-page", "x").await?;
    ensure!(changes.by_ref().take(1001).count().await == 1001);
    site.sql(&format!(
        "UPDATE registry_data_change_event SET commit_id = 7 WHERE revision = {version}; \
         UPDATE registry_meta SET commit_id = 7"
    ))
    .await?;
    let synced = changes.try_any(async |change| change == Change::Synced);
    is_failure(soon("the end", synced).await?, ErrorKind::Unavailable, "restored")
}

async fn a_watch_that_is_not_read_misses_nothing_and_delays_no_other(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let (writer, registry) = (site.client().await?, session(site.config()).await?);
    let watch = async || {
        let mut changes = registry.watch(Watch::new(Key::parse("/a")?, Scope::Key)).await?;
        ensure!(changes.try_next().await? == Some(Change::Synced));
        Ok(changes)
    };
    let (unread, mut read) = (watch().await?, watch().await?);
    let mut all = Vec::new();
    for number in 0..40 {
        writer.put("/a", number.to_string()).await?;
        all.push(soon("a change", read.try_next()).await??.context("the watch ended")?);
    }
    let late: Vec<Change> = soon("the backlog", unread.take(40).try_collect()).await??;
    ensure!(late == all);
    Ok(())
}

async fn each_of_very_many_watches_gets_only_its_own_changes(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = Client::connect(site.config().set("request-timeout", "60s")).await?;
    let folders: Vec<String> = (0..400).map(|it| format!("/many/{}/{it}", it % 7)).collect();
    let mut all = try_join_all(folders.iter().map(|folder| follow(&client, folder))).await?;
    try_join_all(folders.iter().map(|folder| client.put(format!("{folder}/key"), "x"))).await?;
    for (folder, events) in folders.iter().zip(&mut all) {
        hears(events, &format!("+{folder}/key")).await?;
    }
    Ok(())
}

async fn pages_of_large_values_are_cut_and_nothing_is_lost(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let config = site.config().set("request-timeout", "120s");
    let (client, registry) = (Client::connect(config.clone()).await?, session(config).await?);
    let watch = Watch::new(Key::parse("/big")?, Scope::Descendants);
    let from_the_log = registry.watch(watch.clone()).await?;
    let value = vec![7; 512 * 1024];
    for number in 0..36 {
        client.put(format!("/big/{number:02}"), &value).await?;
    }
    let listed = client.list("/big").await?;
    ensure!(listed.len() == 36 && listed.iter().all(|entry| entry.value == value));

    let expected: Vec<_> = listed.into_iter().map(Change::Put).chain([Change::Synced]).collect();
    for changes in [from_the_log, registry.watch(watch).await?] {
        ensure!(changes.take(37).try_collect::<Vec<_>>().await? == expected, "a change was lost");
    }
    Ok(())
}
