//! When PostgreSQL's writers notify, and which readers listen.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{Client, Transaction};
use rollkeep_test_servers::{Kind, Trial};
use sqlx::postgres::PgListener;

use crate::{
    POSTGRES,
    checks::{follow, hears, soon, until},
    site::Site,
    wake_up::{self, LISTENERS},
};

const FOLLOWED: &str = "SELECT COUNT(*) FROM pg_locks \
    WHERE locktype = 'advisory' AND mode = 'ShareLock' AND granted \
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

pub fn tests() -> Vec<Trial> {
    crate::tests![
        only_a_change_that_is_followed_is_announced: POSTGRES,
        many_subscriptions_take_few_locks_and_are_all_woken: POSTGRES,
        in_a_large_cluster_a_stream_of_changes_is_polled: POSTGRES,
        a_reader_without_a_listener_slot_polls: POSTGRES,
    ]
}

/// Counts the notifications that the registry sends.
struct Counter<'a>(&'a Site, PgListener);

impl<'a> Counter<'a> {
    async fn start(site: &'a Site) -> Result<Self> {
        let mut listener = PgListener::connect(&site.in_database(site.server.admin_url())).await?;
        listener.listen("registry_changes").await?;
        Ok(Self(site, listener))
    }

    /// How many were sent since the last call. They arrive in the order of their commits.
    async fn take(&mut self) -> Result<usize> {
        self.0.sql("NOTIFY registry_changes, '0'").await?;
        let mut count = 0;
        while soon("a notification", self.1.recv()).await??.payload() != "0" {
            count += 1;
        }
        Ok(count)
    }
}

async fn follows(site: &Site, keys: i64) -> Result<()> {
    until("the announcement", async || Ok(site.number(FOLLOWED).await? == keys)).await
}

/// Makes one single write and one transaction below a key.
async fn write_below(client: &Client, key: &str) -> Result<()> {
    client.get(key).await?;
    client.put(format!("{key}/a"), "x").await?;
    let both = Transaction::new().put(format!("{key}/b"), "x").put(format!("{key}/c/d"), "x");
    Ok(client.commit(both).await.map(drop)?)
}

async fn only_a_change_that_is_followed_is_announced(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let (reader, writer) = (site.client().await?, site.client().await?);
    let events = follow(&reader, "/followed").await?;
    follows(&site, 1).await?;
    let mut sent = Counter::start(&site).await?;

    write_below(&writer, "/other").await?;
    ensure!(sent.take().await? == 0, "a key that nobody follows was announced");
    write_below(&writer, "/followed").await?;
    ensure!(sent.take().await? == 2, "a key that is followed was not announced");

    drop(events);
    follows(&site, 0).await?;
    write_below(&writer, "/followed").await?;
    ensure!(sent.take().await? == 0, "a key was announced after its subscription had ended");
    Ok(())
}

async fn many_subscriptions_take_few_locks_and_are_all_woken(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let (reader, writer) = (site.client().await?, site.client().await?);
    let keys: Vec<String> = (0..200).map(|it| format!("/many/{}/{it}", it % 5)).collect();
    let subscriptions = stream::iter(&keys).then(|key| follow(&reader, key));
    let _subscriptions: Vec<_> = subscriptions.try_collect().await?;
    follows(&site, 5).await?;

    let mut sent = Counter::start(&site).await?;
    for key in keys.iter().step_by(21) {
        write_below(&writer, key).await?;
    }
    ensure!(sent.take().await? == 20);
    Ok(())
}

async fn in_a_large_cluster_a_stream_of_changes_is_polled(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let writer = site.client().await?;
    site.sql(
        "INSERT INTO registry_client_heartbeat \
         SELECT id, 'idle', 1, 1, 1, 9000000000000 FROM generate_series(1, 128) id",
    )
    .await?;
    let reader = Client::connect(wake_up::without_polling(site.config())).await?;
    let mut events = follow(&reader, "/stream").await?;
    follows(&site, 1).await?;
    writer.put("/stream/key", "x").await?;
    hears(&mut events, "+/stream/key").await?;

    let (mut sent, mut written) = (Counter::start(&site).await?, 0);
    until("writes without a notification", async || {
        for _ in 0..50 {
            writer.put("/stream/key", "x").await?;
        }
        written += 50;
        Ok(sent.take().await? < 25)
    })
    .await?;
    for _ in 0..written {
        hears(&mut events, "~/stream/key").await?;
    }

    // Once the stream has ended, a change is announced again.
    follows(&site, 1).await?;
    sent.take().await?;
    writer.put("/stream/key", "x").await?;
    ensure!(sent.take().await? == 1);
    hears(&mut events, "~/stream/key").await
}

async fn a_reader_without_a_listener_slot_polls(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let (reader, writer) = (site.client().await?, site.client().await?);
    let mut others = site.admin().await?;
    others
        .run("SELECT pg_advisory_lock(hashtext('rollkeep listeners'), n) FROM generate_series(1, 128) n")
        .await?;
    let mut events = follow(&reader, "/").await?;
    for number in 0..5 {
        writer.put(format!("/{number}"), "x").await?;
        hears(&mut events, &format!("+/{number}")).await?;
    }
    follows(&site, 0).await?;
    ensure!(site.sql(LISTENERS).await?.len() == 1, "the reader has taken a slot");

    others.run("SELECT pg_advisory_unlock_all()").await?;
    follows(&site, 1).await
}
