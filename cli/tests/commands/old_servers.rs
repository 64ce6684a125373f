//! Warnings about a server's release.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::Kind;

use crate::{Case, Shell, cases, shell::OLD_ETCD};

pub const ON_ETCD: &[Case] = cases![only_a_release_with_the_lease_bug_is_warned_about];

fn only_a_release_with_the_lease_bug_is_warned_about(shell: &Shell) -> Result<()> {
    let about = Command::new(Kind::Etcd.program("etcd")?).arg("--version").output()?.stdout;
    let about = String::from_utf8(about)?;
    let version = about.split_whitespace().nth(2).context("etcd printed no version")?;
    let numbers = version.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>()?;
    let has_bug = matches!(numbers[..], [3, 4, ..31] | [3, 5, ..13]);

    let said = shell.run(0, "rollkeep ls")?.whole_stderr();
    let warnings = said.matches(&format!("etcd {version} {OLD_ETCD}")).count();
    ensure!(warnings == usize::from(has_bug), "on {version} it said {said:?}");
    Ok(())
}
