//! What a client costs the database, by the database's own counters.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rollkeep::{Client, Config, Transaction, Version, api::Since};
use rollkeep_test_servers::{Kind, Setup, Trial, USER};
use tokio::time::{Instant, sleep};

use crate::{
    POSTGRES, SERVERS,
    checks::{follow, until, works},
    history,
    site::{Site, read_only_session},
    wake_up,
};

const ROWS: i64 = 20_000;
/// The most rows that the calls may read, of the three tables that have [`ROWS`] each. Each look
/// for overdue sessions reads about 80, and a slow machine makes more of those.
const MOST_READ: i64 = 4000;

pub fn tests() -> Vec<Trial> {
    crate::tests![
        no_query_scans_a_table: SERVERS,
        a_listing_is_cheap_before_the_table_is_analysed: POSTGRES,
        an_idle_client_keeps_one_connection: SERVERS,
        an_idle_client_sends_at_most_one_statement_a_second: POSTGRES,
    ]
}

/// How many rows of the large tables the server has read. A PostgreSQL connection reports its share as it ends.
async fn rows_read(site: &Site) -> Result<i64> {
    until("the connections to end", async || Ok(site.connections("%").await?.is_empty())).await?;
    let counters = site.sql(match site.is_postgres() {
        true => {
            "SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname <> 'registry_meta' \
             UNION ALL \
             SELECT idx_tup_read FROM pg_stat_user_indexes WHERE relname <> 'registry_meta'"
        }
        false => {
            "SELECT count_fetch FROM performance_schema.table_io_waits_summary_by_table \
             WHERE object_schema = DATABASE() AND object_name <> 'registry_meta'"
        }
    });
    counters.await?.iter().map(|row| Ok(row[0].parse::<i64>()?)).sum()
}

/// A server that counts the rows that it reads, and has [`ROWS`] keys below `/bulk`.
async fn filled(kind: Kind) -> Result<Site> {
    let site = Site::on(match kind {
        Kind::Postgres => Setup::new(kind)?.option("autovacuum", "off"),
        _ => Setup::new(kind)?.option("performance-schema", "ON"),
    })?;
    let filler = site.client().await?;
    for batch in 0..ROWS / 100 {
        let put = |all: Transaction, it| all.put(format!("/bulk/{}/{batch}-{it}", batch % 4), "x");
        filler.commit((0..100).fold(Transaction::new(), put)).await?;
    }
    filler.close().await?;
    Ok(site)
}

async fn a_listing_is_cheap_before_the_table_is_analysed(kind: Kind) -> Result<()> {
    let site = filled(kind).await?;
    let before = rows_read(&site).await?;
    let client = site.client().await?;
    assert_eq!(i64::try_from(client.list("/bulk").await?.len())?, ROWS);
    assert_eq!(i64::try_from(client.mirror("/bulk").await?.entries().len())?, ROWS);
    client.close().await?;
    // The first page of each listing may read all the keys once more.
    let read = rows_read(&site).await? - before;
    ensure!(read <= 5 * ROWS, "{read} rows were read for two listings of {ROWS}");
    Ok(())
}

async fn no_query_scans_a_table(kind: Kind) -> Result<()> {
    let site = filled(kind).await?;
    site.sql(
        "INSERT INTO registry_client_heartbeat \
         SELECT log_position, 'idle', 1, 1, 1, 9000000000000 + log_position \
         FROM registry_data_change_event",
    )
    .await?;
    let analyze = match site.is_postgres() {
        true => "ANALYZE",
        false => {
            "ANALYZE TABLE registry_data, registry_data_change_event, registry_client_heartbeat"
        }
    };
    site.sql(analyze).await?;

    let before = rows_read(&site).await?;
    works(site.config()).await?;
    let client = site.client().await?;
    ensure!(client.children("/bulk").await?.len() == 4);
    ensure!(client.delete("/bulk").await.is_err());
    client.close().await?;
    let read = rows_read(&site).await? - before;
    ensure!(read <= MOST_READ, "{read} rows were read, and each table has {ROWS}");

    // The counters do show a read of a part of a table.
    let client = site.client().await?;
    let listed = i64::try_from(client.list("/bulk/0").await?.len())?;
    client.close().await?;
    let counted = rows_read(&site).await? - before - read;
    ensure!(listed > MOST_READ && counted >= listed, "{counted} of {listed} rows were counted");

    // A history reads the log about once, however many pages it has.
    let (before, reader) = (rows_read(&site).await?, read_only_session(site.config()).await?);
    let pages = history::pages(&*reader, "/bulk", Since::Version(Version::new(1))).await?;
    reader.close().await?;
    let read = rows_read(&site).await? - before;
    ensure!(pages.len() >= 20 && read <= 2 * ROWS, "{read} rows for {} pages", pages.len());

    // The look for overdue sessions does not read the rows of keys with a time to live.
    site.sql(
        "INSERT INTO registry_client_heartbeat \
         SELECT -1 - log_position, 'time to live', 0, 1, 1, 9900000000000 + log_position \
         FROM registry_data_change_event",
    )
    .await?;
    site.sql(analyze).await?;
    let before = rows_read(&site).await?;
    read_only_session(site.config()).await?.close().await?;
    let read = rows_read(&site).await? - before;
    ensure!(read <= MOST_READ, "{read} rows were read beside {ROWS} keys with a time to live");
    Ok(())
}

async fn an_idle_client_keeps_one_connection(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client: Client = site.client().await?;
    let settles = async || {
        try_join_all((0..500).map(|_| client.get("/a"))).await?;
        until("one connection", async || Ok(site.connections("%").await?.len() == 1)).await
    };
    settles().await?;
    let _held = (client.register("/member", "up").await?, follow(&client, "/").await?);
    settles().await?;
    client.close().await?;
    until("no connection", async || Ok(site.connections("%").await?.is_empty())).await
}

/// A slow machine only makes the statements fewer.
async fn an_idle_client_sends_at_most_one_statement_a_second(kind: Kind) -> Result<()> {
    let site =
        Site::on(Setup::new(kind)?.option("shared_preload_libraries", "pg_stat_statements"))?;
    site.sql("CREATE EXTENSION pg_stat_statements").await?;
    let client = Client::connect(Config::new().without_environment().url(site.url())).await?;
    let _held = (client.register("/member", "up").await?, follow(&client, "/inbox").await?);
    wake_up::listener(&site).await?;
    sleep(Duration::from_secs(2)).await;

    let sent =
        format!("SELECT SUM(calls) FROM pg_stat_statements WHERE userid = '{USER}'::regrole");
    let (began, before) = (Instant::now(), site.number(&sent).await?);
    sleep(Duration::from_secs(40)).await;
    let (count, time) = (site.number(&sent).await? - before, began.elapsed());
    ensure!(count > 0 && count as f64 <= time.as_secs_f64(), "{count} statements in {time:?}");
    Ok(())
}
