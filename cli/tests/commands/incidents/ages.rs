//! The ages and the session ids that `clients` and `locks` show.

use std::{
    io::Write,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::Kind;
use rustix::process::Signal;
use serde_json::Value;

use super::{SQL_SERVERS, column, contend, is_sql, store_tools::sql};
use crate::{Case, Shell, cases};

pub const CASES: &[Case] =
    cases![clients_shows_ages_and_both_forms_of_an_id, locks_tells_time_held_from_time_waited];

/// Each test lets this much time pass, and then expects ages of at least a second.
const PAUSE: Duration = Duration::from_millis(1100);

/// Checks that an age is at least a second, and that it began after the test did.
fn ensure_age(age: &Value, began: Instant) -> Result<u64> {
    let milliseconds = age.as_u64().with_context(|| format!("{age} is not an age"))?;
    let longest = began.elapsed().as_millis() + 1000;
    ensure!((1000..=longest).contains(&milliseconds.into()), "{age} is not 1000 to {longest}");
    Ok(milliseconds)
}

fn header(table: &str) -> Vec<&str> {
    table.lines().next().unwrap_or_default().split_whitespace().collect()
}

fn clients_shows_ages_and_both_forms_of_an_id(shell: &Shell) -> Result<()> {
    let (began, kind) = (Instant::now(), shell.server.kind());
    let node = shell.start("rollkeep --set client-name=web-1 register /node up")?;
    shell.until("rollkeep get /node")?;
    // A process that is frozen inside a write would block all others on SQLite.
    node.signal(if kind == Kind::Sqlite { Signal::KILL } else { Signal::STOP })?;
    // etcd counts in whole seconds.
    sleep(if kind == Kind::Etcd { PAUSE * 2 } else { PAUSE });

    let client = &shell.json("rollkeep clients --json")?[0];
    let table = shell.run(0, "rollkeep clients")?.stdout();
    ensure!(header(&table) == ["SESSION", "TIMEOUT", "NAME", "CONNECTED", "HEARTBEAT", "DECIMAL"]);
    ensure!(column(&table, "web-1", 1)? == "60000ms" && client["timeout_ms"] == 60_000);
    let mut known = 0;
    for (field, is_known) in
        [("session_age_ms", kind != Kind::Etcd), ("heartbeat_age_ms", kind != Kind::ZooKeeper)]
    {
        if is_known {
            ensure_age(&client[field], began).with_context(|| format!("{field} of {client}"))?;
            known += 1;
        } else {
            ensure!(client.get(field) == Some(&Value::Null), "{client}");
        }
    }
    let said = (table.matches("s ago").count(), table.matches("unknown").count());
    ensure!(said == (known, 2 - known), table);

    let decimal = u64::from_str_radix(&column(&table, "web-1", 0)?, 16)?.to_string();
    ensure!(table.trim_end().ends_with(&decimal) && client["session_decimal"] == decimal, table);
    if SQL_SERVERS.contains(&kind) {
        let query =
            format!("SELECT client_name FROM registry_client_heartbeat WHERE id = {decimal}");
        ensure!(sql(shell, &query)? == "web-1\n");
    }
    Ok(())
}

fn locks_tells_time_held_from_time_waited(shell: &Shell) -> Result<()> {
    let began = Instant::now();
    let mut first = contend(shell, "rollkeep", "first", "/lock")?;
    let second = contend(shell, "rollkeep", "second", "/lock")?;
    sleep(PAUSE);
    let rows = shell.json("rollkeep locks --json")?;
    let table = shell.run(0, "rollkeep locks")?.stdout();
    let columns = ["LOCK", "STATE", "TOKEN", "SESSION", "WHO", "FOR", "CLIENT", "DECIMAL"];
    ensure!(header(&table) == columns, table);
    ensure!([&rows[0]["client"], &rows[1]["client"]] == ["first", "second"], "{rows}");
    ensure!(column(&table, "waits", 6)? == "second" && rows[1]["held_ms"].is_null(), table);
    let [held, waited] = [column(&table, "holds", 5)?, column(&table, "waits", 5)?];

    if shell.server.kind() == Kind::Etcd {
        ensure!(held == "unknown" && waited == "unknown", table);
        ensure!(rows[0]["ticket_age_ms"].is_null() && rows[0]["held_ms"].is_null(), "{rows}");
        return Ok(());
    }
    ensure_age(&rows[0]["ticket_age_ms"], began)?;
    ensure_age(&rows[1]["ticket_age_ms"], began)?;
    ensure!(rollkeep::api::parse_duration(&waited) >= Some(Duration::from_secs(1)), table);
    if !is_sql(shell) {
        ensure!(held.starts_with("<=") && rows[0]["held_ms"].is_null(), table);
        return Ok(());
    }

    // `locks` leaves the time held out if the history is slow to read, so the test may try again.
    let holder_with_time_held = || {
        shell.until("rollkeep locks --json > rows && grep -q '\"held_ms\":[0-9]' rows")?;
        anyhow::Ok(shell.json("cat rows")?[0].take())
    };
    let row = holder_with_time_held()?;
    ensure!(row["held_ms"] == row["ticket_age_ms"], "it never waited: {row}");
    writeln!(first.stdin()?)?;
    second.shows("held")?;
    let row = holder_with_time_held()?;
    let age = ensure_age(&row["ticket_age_ms"], began)?;
    ensure!(row["held_ms"].as_u64() <= Some(age - 1000), "it waited for a second: {row}");
    shell.until("rollkeep locks | grep -Eq 'holds .* second +[0-9][0-9ms]* +second'")
}
