//! `watch --since` and `watch --since-version`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use rollkeep_test_servers::Kind;
use serde_json::{Value, json};

use super::{is_sql, store_tools::sql};
use crate::{Case, Shell, cases};

pub const CASES: &[Case] = cases![past_changes_come_first_and_none_is_lost];
pub const ON_SQL: &[Case] = cases![a_trimmed_history_is_warned_about];

fn past_changes_come_first_and_none_is_lost(shell: &Shell) -> Result<()> {
    if shell.server.kind() == Kind::ZooKeeper {
        shell.fails(2, "rollkeep watch /a --since 10m", &["no history"])?;
        return shell.fails(2, "rollkeep watch /a --since-version 1", &["no history"]);
    }
    if shell.server.kind() == Kind::Etcd {
        shell.fails(2, "rollkeep watch /a --since 10m", &["since a version instead"])?;
    }
    let began = Timestamp::now() - SignedDuration::from_secs(1);
    // Versions are then not the store's own revisions.
    shell.run(0, "rollkeep raise-revision 5000000000 && rollkeep put /a/k early")?;
    let version = shell.json(r"printf 'x\n' | rollkeep --json put /a/k -")?["version"].take();
    shell.run(0, "rollkeep put /ab beside && rollkeep rm /a/k && rollkeep put /a present")?;

    let watch = shell.start(&format!("rollkeep watch /a --since-version {version}"))?;
    watch.shows("synced\n")?;
    let printed = watch.stdout();
    let (mut changes, mut versions) = (Vec::new(), Vec::new());
    for line in printed.lines() {
        let ["past", time, version, change] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            break;
        };
        let is_right = match is_sql(shell) {
            true => (began..=Timestamp::now()).contains(&time.parse()?),
            false => time == "-",
        };
        ensure!(is_right, printed);
        changes.push(change);
        versions.push(version.parse::<u64>()?);
    }
    ensure!(changes == [r"updated /a/k x\n", "removed /a/k", "added /a present"], printed);
    ensure!(version == versions[0] && versions.is_sorted(), printed);
    ensure!(printed.ends_with("present\nadded /a present\nsynced\n"), printed);
    ensure!(watch.stderr().is_empty(), watch.stderr());

    if is_sql(shell) {
        let mut first = shell.json("rollkeep watch /a --since 5m --json | head -n 1")?;
        ensure!(first["time"].take().is_string() && first["version"].take().is_u64(), "{first}");
        let expected = json!({
            "time": null, "event": "added", "key": "/a/k", "value": "early", "version": null,
            "owner": null, "past": true,
        });
        ensure!(first == expected, "{first}");
        shell
            .prints("sleep 0.1; rollkeep watch /a --since 1ms | head -n 1", "added /a present\n")?;
    }
    no_change_falls_between_past_and_present(shell, &version)
}

/// Starts a watch while another process writes one key again and again.
fn no_change_falls_between_past_and_present(shell: &Shell, version: &Value) -> Result<()> {
    let mut writer = shell.start(
        "sh -ec 'n=0
            until [ -e stop ]; do n=$((n + 1)); rollkeep put /counter $n; echo wrote; done
            n=$((n + 1)); rollkeep put /counter $n; echo $n > last'",
    )?;
    writer.shows("wrote\nwrote\n")?;
    let watch = shell.start(&format!("rollkeep watch /counter --since-version {version}"))?;
    watch.shows("synced\n")?;
    shell.run(0, "touch stop")?;
    writer.ends_with(0)?;
    let last: u64 = shell.run(0, "cat last")?.stdout().trim().parse()?;
    watch.shows(&format!("/counter {last}\n"))?;
    let printed = watch.stdout();
    let values = printed.lines().filter_map(|line| line.split_once("/counter ")?.1.parse().ok());
    ensure!(values.collect::<BTreeSet<u64>>().into_iter().eq(1..=last), printed);
    Ok(())
}

fn a_trimmed_history_is_warned_about(shell: &Shell) -> Result<()> {
    let rollkeep = "rollkeep --set table-prefix=trimmed_";
    shell.run(0, &format!("{rollkeep} put /k forgotten"))?;
    let version = &shell.json(&format!("{rollkeep} --json put /k kept"))?["version"];
    sql(shell, &format!("DELETE FROM trimmed_data_change_event WHERE revision < {version}"))?;
    for since in ["--since 1h", "--since-version 1"] {
        let watch = shell.start(&format!("{rollkeep} watch /k {since}"))?;
        watch.shows("updated /k kept\nadded /k kept\nsynced\n")?;
        ensure!(!watch.stdout().contains("forgotten"));
        watch.says("no longer reaches back")?;
    }
    Ok(())
}
