//! `evict` and `unlock --token`.

use anyhow::{Result, ensure};
use rollkeep_test_servers::Kind;
use rustix::process::Signal;
use serde_json::json;

use super::{column, contend};
use crate::{Case, Shell, cases};

pub const CASES: &[Case] = cases![
    an_evicted_holder_loses_its_lock_and_its_fence_at_once,
    a_live_client_comes_back_after_an_eviction,
    evict_takes_a_decimal_id_and_keeps_to_its_namespace,
];
pub const ANY_STORE: &[Case] = cases![unlock_with_a_token_removes_only_that_holder,];

fn an_evicted_holder_loses_its_lock_and_its_fence_at_once(shell: &Shell) -> Result<()> {
    evict_a_frozen_holder(shell, "rollkeep", "rollkeep")
}

fn a_live_client_comes_back_after_an_eviction(shell: &Shell) -> Result<()> {
    evict_a_live_waiter(shell, "rollkeep", "rollkeep")?;

    let _node = shell.start("rollkeep --set heartbeat-refresh-interval=1s register /node up")?;
    shell.until("rollkeep get /node")?;
    let before = shell.json("rollkeep get --json /node")?;
    let report = shell.json(&format!("rollkeep --json evict {}", before["owner"]))?;
    ensure!(report["keys"] == json!(["/node"]), "{report}");
    shell.until("rollkeep get /node")?;
    ensure!(shell.json("rollkeep get --json /node")?["owner"] != before["owner"]);
    Ok(())
}

/// `operator` and `victim` each start a command line of a `rollkeep`.
pub fn evict_a_frozen_holder(shell: &Shell, operator: &str, victim: &str) -> Result<()> {
    // The session outlasts the test's deadline, so only the eviction can free the lock.
    let victim = format!("{victim} --set session-timeout=9m");
    let mut holder = contend(shell, &victim, "frozen", "/lock")?;
    holder.shows("held")?;
    let waiter = contend(shell, operator, "next", "/lock")?;
    let fenced_put = format!("ROLLKEEP_FENCE=$(cat frozen.fence) {operator} put --fence /k v");
    shell.prints(&fenced_put, "")?;
    // On SQLite, a process that is frozen inside a write would block the eviction too.
    let is_frozen = shell.server.kind() != Kind::Sqlite;
    if is_frozen {
        holder.signal(Signal::STOP)?;
    }

    let session = column(&shell.run(0, &format!("{operator} locks"))?.stdout(), "frozen", 3)?;
    let evict = format!("{operator} evict {session}");
    let report = shell.run(0, &evict)?.stdout();
    let expected = format!("evicted {session} (frozen)\nremoved its ticket for /lock\n");
    let stays = report.contains("the session itself stays");
    ensure!(report.starts_with(&expected), report);
    ensure!(stays == (shell.server.kind() == Kind::ZooKeeper), report);
    shell.fails(3, &fenced_put, &["no longer held"])?;
    waiter.shows("held")?;
    shell.fails(1, &evict, &["no session", &session])?;
    if is_frozen {
        holder.signal(Signal::CONT)?;
    }
    holder.ends_with(3)
}

/// The waiter loses its place in the queue, connects again, and still gets the lock.
pub fn evict_a_live_waiter(shell: &Shell, operator: &str, victim: &str) -> Result<()> {
    let holder = contend(shell, operator, "holder", "/lock")?;
    let victim = format!("{victim} --set heartbeat-refresh-interval=1s");
    let waiter = contend(shell, &victim, "live", "/lock")?;
    let locks = format!("{operator} locks");
    let token = column(&shell.run(0, &locks)?.stdout(), "live", 2)?;
    let session = column(&shell.run(0, &format!("{operator} clients"))?.stdout(), "live", 0)?;
    let report = shell.json(&format!("{operator} --json evict {session}"))?;
    let expected = json!({
        "session": session,
        "name": "live",
        "ended_session": shell.server.kind() != Kind::ZooKeeper,
        "locks": ["/lock"],
        "keys": [],
    });
    ensure!(report == expected, "{report}");

    holder.signal_group(Signal::TERM)?;
    waiter.shows("held")?;
    ensure!(column(&shell.run(0, &locks)?.stdout(), "live", 2)? != token);
    shell.until(&format!("{operator} clients | grep -qw live"))
}

fn evict_takes_a_decimal_id_and_keeps_to_its_namespace(shell: &Shell) -> Result<()> {
    let node = shell.start("rollkeep --set client-name=web-1 register /nodes/web-1 up")?;
    shell.until("rollkeep get /nodes/web-1")?;
    node.signal(Signal::KILL)?;
    let client = &shell.json("rollkeep clients --json")?[0];
    let evict = format!("evict {}", client["session_decimal"]);

    let elsewhere = r#"rollkeep --set "namespace=${REGISTRY_NAMESPACE}_other""#;
    shell.fails(1, &format!("{elsewhere} {evict}"), &["no session"])?;
    shell.run(0, "rollkeep evict web-1 2>&1 | grep 'hexadecimal or decimal'")?;
    shell.prints("rollkeep get /nodes/web-1", "up")?;

    let report = shell.run(0, &format!("rollkeep {evict}"))?.stdout();
    let session = client["session"].as_str().unwrap_or_default();
    let expected = format!("evicted {session} (web-1)\nremoved its key /nodes/web-1\n");
    ensure!(report.starts_with(&expected), report);
    shell.prints("rollkeep ls -r && rollkeep clients --json", "[]\n")
}

fn unlock_with_a_token_removes_only_that_holder(shell: &Shell) -> Result<()> {
    let mut stuck = contend(shell, "rollkeep", "stuck", "/lock")?;
    stuck.shows("held")?;
    let healthy = contend(shell, "rollkeep", "healthy", "/lock")?;
    let table = shell.run(0, "rollkeep locks")?.stdout();
    let [holder, waiter] = [column(&table, "stuck", 2)?, column(&table, "healthy", 2)?];
    let unlock = |token| format!("rollkeep unlock /lock --force --token {token}");

    shell.run(2, &format!("rollkeep unlock /lock --token {holder}"))?;
    shell.fails(1, &unlock(&waiter), &["waiter", "nothing was removed"])?;
    ensure!(column(&shell.run(0, &unlock(&holder))?.stdout(), "stuck", 1)? == "deposed");
    stuck.ends_with(3)?;
    healthy.shows("held")?;
    shell.fails(1, &unlock(&holder), &[&holder, "nothing was removed"])?;
    ensure!(column(&shell.run(0, "rollkeep locks")?.stdout(), "holds", 2)? == waiter);
    shell.prints("ROLLKEEP_FENCE=$(cat healthy.fence) rollkeep put --fence /k v", "")
}
