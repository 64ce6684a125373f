//! What other users of the database can do to the registry.

use std::time::Duration;

use anyhow::{Result, ensure};
use rollkeep::{Client, ConnectionState, ErrorKind};
use rollkeep_test_servers::{Kind, Setup, Trial};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    ALL, SERVERS,
    checks::{change, follow, is_failure, until, works},
    site::Site,
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        a_long_transaction_elsewhere_holds_nothing_up: ALL,
        locked_tables_cost_no_session_and_few_connections: ALL,
        a_write_that_queues_causes_one_new_connection: SERVERS,
        a_full_database_refuses_writes_and_loses_none: SERVERS,
    ]
}

async fn a_long_transaction_elsewhere_holds_nothing_up(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    let begin = match kind {
        Kind::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ",
        _ => "BEGIN",
    };
    let read = "SELECT revision FROM registry_meta; SELECT COUNT(*) FROM registry_data; \
                SELECT COUNT(*) FROM registry_data_change_event; \
                SELECT COUNT(*) FROM registry_client_heartbeat";
    let mut dump = site.admin().await?;
    let before = dump.run(&format!("{begin}; {read}")).await?;
    works(site.config()).await?;
    ensure!(dump.run(read).await? == before, "the transaction was not open all along");
    Ok(())
}

async fn locked_tables_cost_no_session_and_few_connections(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let config = site.config().set("session-timeout", "6s");
    let (member, watcher) =
        (Client::connect(config.clone()).await?, Client::connect(config).await?);
    let _registration = member.register("/member", "up").await?;
    let (session, mut events) = (member.session(), follow(&watcher, "/").await?);

    let tables = ["meta", "data", "data_change_event", "client_heartbeat"];
    let list = |mode| tables.map(|table| format!("registry_{table} {mode}")).join(", ");
    let mut backup = site.admin().await?;
    backup
        .run(&match kind {
            Kind::Postgres => format!("BEGIN; LOCK TABLE {}", list("")),
            Kind::Sqlite => "BEGIN IMMEDIATE".to_owned(),
            _ => format!("LOCK TABLES {}", list("WRITE")),
        })
        .await?;
    // Each client gives up a heartbeat every second. Were those left waiting, there would be 40.
    let end = Instant::now() + Duration::from_secs(20);
    while Instant::now() < end {
        let open = if kind == Kind::Sqlite { 0 } else { site.connections("%").await?.len() };
        ensure!(open <= 28, "{open} connections have piled up");
        sleep(Duration::from_millis(500)).await;
    }
    ensure!(member.state() == ConnectionState::Disconnected);
    drop(backup);

    let are_back = || [&member, &watcher].iter().all(|it| it.state() == ConnectionState::Connected);
    until("both clients to recover", async || Ok(are_back())).await?;
    ensure!(member.session() == session, "the member was expired for the database's stall");
    member.put("/after", "x").await?;
    loop {
        match change(&mut events).await?.trim_start_matches('?') {
            "+/after" => return Ok(()),
            "-/member" => anyhow::bail!("the member was seen to leave"),
            _ => {}
        }
    }
}

/// That connection is for heartbeats. The next expiry pass is due within the first 5 seconds, and
/// then the write's wait for the row times out.
async fn a_write_that_queues_causes_one_new_connection(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = Client::connect(site.config().set("request-timeout", "60s")).await?;
    let mut holder = site.admin().await?;
    holder.run("BEGIN; SELECT revision FROM registry_meta FOR UPDATE").await?;
    let start = Instant::now();
    let open_at = async |milliseconds| {
        sleep_until(start + Duration::from_millis(milliseconds)).await;
        site.connections("%").await
    };
    let hold = async {
        let (later, last) = (open_at(4200).await?, open_at(6500).await?);
        ensure!(later.len() == 2 && last.len() == 2, "{later:?} have become {last:?}");
        ensure!(later.iter().all(|it| last.contains(it)), "{later:?} have become {last:?}");
        holder.run("ROLLBACK").await
    };
    tokio::try_join!(hold, async { Ok(client.put("/queued", "x").await?) }).map(drop)
}

/// InnoDB runs out of a tablespace with a limit. PostgreSQL has no quota, so a trigger raises the
/// error of a full disk.
async fn a_full_database_refuses_writes_and_loses_none(kind: Kind) -> Result<()> {
    let site = match kind {
        Kind::Postgres => Site::new(kind).await?,
        _ => Site::on(
            Setup::new(kind)?
                .option("innodb-file-per-table", "OFF")
                .option("innodb-data-file-path", "ibdata1:12M:autoextend:max:16M"),
        )?,
    };
    let client = site.client().await?;
    if site.is_postgres() {
        site.sql(
            "CREATE FUNCTION quota() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               IF (SELECT COUNT(*) FROM registry_data) > 8 THEN RAISE disk_full; END IF;
               RETURN NEW;
             END $$;
             CREATE TRIGGER quota BEFORE INSERT ON registry_data
             FOR EACH ROW EXECUTE FUNCTION quota()",
        )
        .await?;
    }
    let (value, mut written) = (vec![7; 200_000], 0);
    let refusal = loop {
        match client.put(format!("/big/{written}"), &value).await {
            Ok(_) if written < 500 => written += 1,
            result => break result,
        }
    };
    is_failure(refusal, ErrorKind::Store, "the database is full")?;
    let kept = client.list("/big").await?;
    ensure!(written > 0 && kept.len() == written && kept.iter().all(|it| it.value == value));
    Ok(())
}
