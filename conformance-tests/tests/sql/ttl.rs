//! Keys with a time to live: their rows in the heartbeat table, and who removes them.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rollkeep::{
    Key, SessionId,
    api::{Commit, Outcome, Registry, Write},
};
use rollkeep_test_servers::{Kind, Need, Trial, released_binary};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    ALL, SERVERS, SQLITE,
    checks::{soon, until},
    site::{Site, read_only_session, session},
};

const HOUR: Duration = Duration::from_secs(3600);
const TTL_ROWS: &str = "SELECT COUNT(*) FROM registry_client_heartbeat WHERE id < 0";
const KEYS: &str = "SELECT COUNT(*) FROM registry_data";
const END_EVERY_TTL: &str = "UPDATE registry_client_heartbeat SET expire_time = 1 WHERE id < 0";

pub fn tests() -> Vec<Trial> {
    crate::tests![
        a_key_is_owned_by_one_row_with_a_negative_id: ALL,
        the_row_goes_when_its_key_is_deleted_or_taken_over: ALL,
        the_next_client_removes_an_expired_key_before_it_reads: ALL,
        a_key_that_is_renewed_while_expiry_waits_is_kept: SERVERS,
        many_expired_keys_delay_no_session: ALL,
        sessions_that_are_spared_delay_no_key: ALL,
        a_key_gives_a_newcomer_no_reason_to_spare_a_session: SQLITE,
        the_released_binary_sees_an_ephemeral_key_and_expires_it:
            ALL[Need::new("released", released_binary().map(drop))],
    ]
}

pub async fn put(
    session: &dyn Registry,
    key: &str,
    value: &'static str,
    ttl: Duration,
) -> Result<()> {
    let outcome = session.put_with_ttl(&Key::parse(key)?, value.into(), ttl, Vec::new()).await?;
    ensure!(matches!(outcome, Outcome::Committed(_)), "{key} was refused: {outcome:?}");
    Ok(())
}

/// A store with the key `/flags/a`, which has an hour to live, and with no client.
async fn site_with_key(kind: Kind) -> Result<Site> {
    let site = Site::new(kind).await?;
    let writer = session(site.config()).await?;
    put(&*writer, "/flags/a", "1", HOUR).await?;
    writer.close().await?;
    Ok(site)
}

async fn a_key_is_owned_by_one_row_with_a_negative_id(kind: Kind) -> Result<()> {
    let site = site_with_key(kind).await?;
    let stored = "SELECT h.id, client_name, session_timeout, expire_time - h.create_time, data_type \
                  FROM registry_client_heartbeat h LEFT JOIN registry_data d ON d.client_id = h.id \
                  WHERE h.id < 0";
    let rows = site.sql(stored).await?;
    let id = rows.first().context("no row has a negative id")?[0].as_str();
    ensure!(rows == [[id, "time to live", "0", "3600000", "EPHEMERAL"]], "{rows:?}");

    let (writer, key) = (session(site.config()).await?, Key::parse("/flags/a")?);
    put(&*writer, "/flags/a", "2", 2 * HOUR).await?;
    writer.commit(Commit::new([], [Write::Put(key.clone(), "3".into())])).await?;
    writer.end_session(SessionId::new(id.parse::<i64>()?.cast_unsigned())).await?;
    let renewed = site.sql(stored).await?;
    ensure!(renewed == [[id, "time to live", "0", "7200000", "EPHEMERAL"]], "{renewed:?}");
    ensure!(writer.get(&key).await?.context("no key")?.owner == Some(SessionId::TTL));
    let left = writer.time_to_live(&key).await?.context("no time to live")?;
    ensure!(left > HOUR && left <= 2 * HOUR, "{left:?}");
    Ok(())
}

async fn the_row_goes_when_its_key_is_deleted_or_taken_over(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let writer = session(site.config()).await?;
    let names = ["/a", "/b", "/c", "/d", "/kept"];
    try_join_all(names.map(|key| put(&*writer, key, "x", HOUR))).await?;
    let remove = |one, other| {
        anyhow::Ok([
            Write::Delete(Key::parse(one)?),
            Write::PutEphemeral(Key::parse(other)?, "".into()),
        ])
    };
    writer.commit(Commit::new([], remove("/a", "/b")?)).await?;
    ensure!(site.number(TTL_ROWS).await? == 3);

    // A write on its own takes one round trip, and leaves the row to a later cleanup.
    for write in remove("/c", "/d")? {
        writer.commit(Commit::new([], [write])).await?;
    }
    let next = session(site.config()).await?;
    until("the cleanup", async || Ok(site.number(TTL_ROWS).await? == 1)).await?;
    ensure!(next.time_to_live(&Key::parse("/kept")?).await?.is_some());
    ensure!(next.time_to_live(&Key::parse("/d")?).await?.is_none());
    Ok(())
}

async fn the_next_client_removes_an_expired_key_before_it_reads(kind: Kind) -> Result<()> {
    let site = site_with_key(kind).await?;
    site.sql(END_EVERY_TTL).await?;
    ensure!(site.number(KEYS).await? == 1);
    let reader = read_only_session(site.config()).await?;
    ensure!(reader.get(&Key::parse("/flags/a")?).await?.is_none());
    ensure!(site.number(TTL_ROWS).await? == 0);
    Ok(())
}

/// The administrator stands in for a writer that holds the revision row and moves the deadline.
async fn a_key_that_is_renewed_while_expiry_waits_is_kept(kind: Kind) -> Result<()> {
    let site = site_with_key(kind).await?;
    site.sql(END_EVERY_TTL).await?;
    let mut admin = site.admin().await?;
    admin.run("BEGIN; SELECT id FROM registry_meta FOR UPDATE").await?;
    let expirer = session(site.config()).await?;
    until("the expiry", async || Ok(!site.connections("%FOR UPDATE%").await?.is_empty())).await?;
    let renew = "UPDATE registry_client_heartbeat SET expire_time = 99999999999999 WHERE id < 0";
    admin.run(&format!("{renew}; COMMIT")).await?;
    // This commit queues for the revision row behind the expiry.
    expirer.commit(Commit::default()).await?;
    ensure!(site.number(KEYS).await? == 1, "a renewed key was removed");
    Ok(())
}

async fn many_expired_keys_delay_no_session(kind: Kind) -> Result<()> {
    const COUNT: i64 = 10_000;
    let site = Site::new(kind).await?;
    let dead = session(site.config()).await?;
    let keys: Vec<String> = (0..COUNT).map(|number| format!("/{number}")).collect();
    for keys in keys.chunks(500) {
        try_join_all(keys.iter().map(|key| put(&*dead, key, "", HOUR))).await?;
    }
    dead.commit(Commit::new([], [Write::PutEphemeral(Key::parse("/member")?, "".into())])).await?;
    drop(dead);
    site.sql(
        "UPDATE registry_client_heartbeat \
         SET expire_time = CASE WHEN id < 0 THEN 1 ELSE 2 END, session_timeout = 0",
    )
    .await?;

    // A client whose heartbeat is late ends no session, and would start with the keys.
    let _expirer = session(site.config().set("heartbeat-refresh-interval", "20s")).await?;
    let left = "SELECT COUNT(*) FROM registry_client_heartbeat WHERE expire_time < 3";
    until("every key to go", async || Ok(site.number(left).await? == 0)).await?;
    let commits = "SELECT COUNT(*) FROM registry_data_change_event \
                   WHERE data_value IS NULL AND revision > 0 GROUP BY revision ORDER BY revision";
    let sizes = site.sql(commits).await?.concat();
    ensure!(sizes.first().is_some_and(|size| size == "1"), "the session was not first: {sizes:?}");
    let removed = sizes.iter().map(|size| size.parse::<i64>()).sum::<Result<i64, _>>()?;
    ensure!(removed == COUNT + 1 && sizes.len() <= 41, "the commits had the sizes {sizes:?}");
    Ok(())
}

async fn sessions_that_are_spared_delay_no_key(kind: Kind) -> Result<()> {
    let site = site_with_key(kind).await?;
    let now = site.number("SELECT create_time FROM registry_client_heartbeat").await?;
    let rows: Vec<_> =
        (1..=40).map(|id| format!("({id}, 'silent', 3600000, 0, 0, {now} - 9)")).collect();
    site.sql(&format!("INSERT INTO registry_client_heartbeat VALUES {}", rows.join(","))).await?;
    site.sql(&format!("UPDATE registry_client_heartbeat SET expire_time = {now} WHERE id < 0"))
        .await?;

    let _expirer = session(site.config()).await?;
    until("the key to go", async || Ok(site.number(KEYS).await? == 0)).await?;
    let silent = "SELECT COUNT(*) FROM registry_client_heartbeat WHERE client_name = 'silent'";
    ensure!(site.number(silent).await? == 40);
    Ok(())
}

/// On SQLite no server's recent start can be a reason.
async fn a_key_gives_a_newcomer_no_reason_to_spare_a_session(kind: Kind) -> Result<()> {
    let site = site_with_key(kind).await?;
    site.sql(
        "INSERT INTO registry_client_heartbeat \
         SELECT 7, 'dead', 3600000, 0, 0, create_time - 1 FROM registry_client_heartbeat; \
         UPDATE registry_client_heartbeat SET create_time = 0",
    )
    .await?;
    let _newcomer = session(site.config().set("heartbeat-refresh-interval", "20s")).await?;
    let dead = "SELECT COUNT(*) FROM registry_client_heartbeat WHERE id = 7";
    until("the session to end", async || Ok(site.number(dead).await? == 0)).await?;
    ensure!(site.number(KEYS).await? == 1);
    Ok(())
}

async fn the_released_binary_sees_an_ephemeral_key_and_expires_it(kind: Kind) -> Result<()> {
    let site = site_with_key(kind).await?;
    let released = |arguments: &[&str]| {
        let mut command = Command::new(released_binary()?);
        command.env_clear().args(["--url", &site.url()]).args(arguments).kill_on_drop(true);
        anyhow::Ok(command)
    };
    let export = released(&["export"])?.output().await?;
    let has_key = String::from_utf8_lossy(&export.stdout).contains("/flags/a");
    ensure!(export.status.success() && !has_key, "{export:?}");

    let mut watch = released(&["watch", "/flags"])?.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(watch.stdout.take().context("no output")?).lines();
    let mut prints = async |expected: &str| {
        let line = soon(expected, lines.next_line()).await??;
        ensure!(line.as_deref() == Some(expected), "it printed {line:?}, not {expected:?}");
        Ok(())
    };
    prints("added /flags/a 1").await?;
    prints("synced").await?;
    let writer = session(site.config()).await?;
    put(&*writer, "/flags/a", "2", HOUR).await?;
    writer.close().await?;
    prints("updated /flags/a 2").await?;

    // The deadline is set only now, so that no client of this release can remove the key.
    let now = site.number("SELECT create_time FROM registry_client_heartbeat WHERE id < 0").await?;
    let deadline = now + 4000;
    site.sql(&format!(
        "UPDATE registry_client_heartbeat SET expire_time = {deadline} WHERE id < 0"
    ))
    .await?;
    prints("removed /flags/a 2").await?;
    let last = "SELECT create_time FROM registry_data_change_event ORDER BY log_position DESC";
    let removed = site.number(last).await?;
    ensure!(removed >= deadline, "it was removed {} ms early", deadline - removed);
    ensure!(site.number(TTL_ROWS).await? == 0);
    Ok(watch.kill().await?)
}
