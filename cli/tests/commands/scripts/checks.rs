//! `group join --check`.

use std::fs;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::observer::Observer;
use crate::{Case, Shell, cases, shell::eventually};

pub const ANY_STORE: &[Case] = cases![
    a_member_is_in_the_group_only_while_its_check_passes,
    a_check_that_hangs_has_failed_and_all_its_processes_are_ended,
    no_process_of_a_check_outlives_it_or_the_member,
    a_member_whose_check_passes_again_does_not_displace_its_successor,
];

/// The timeout is long, so that only the file decides.
const WHILE_HEALTHY: &str = "--check 'echo run | tee -a checks; test -e healthy' \
                             --check-every 200ms --check-timeout 1h";

fn a_member_is_in_the_group_only_while_its_check_passes(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    let line = format!("rollkeep group join /web a {WHILE_HEALTHY} -- sleep 600");
    let mut member = shell.start(&line)?;
    eventually("two checks", || Ok(shell.read("checks").lines().count() >= 2))?;
    shell.prints("rollkeep group ls /web --json", "[]\n")?;

    fs::write(shell.path("healthy"), "")?;
    observer.sees("joined a null")?;
    fs::remove_file(shell.path("healthy"))?;
    observer.sees("left a Crash")?;
    fs::write(shell.path("healthy"), "")?;
    observer.sees("joined a null")?;
    member.signal(Signal::TERM)?;
    member.ends_with(143)?;
    observer.sees("left a Clean")?;
    // It reports each change once, and not each check.
    let said = member.stderr();
    ensure!(said.matches("failed with status 1").count() == 2 && member.stdout().is_empty(), said);
    Ok(())
}

fn a_check_that_hangs_has_failed_and_all_its_processes_are_ended(shell: &Shell) -> Result<()> {
    let check = "
        [ -e hang ] || exit 0
        trap '' TERM
        sleep 600 & child=$!
        (setsid sleep 600 & echo $! > orphan)
        [ -e pids ] || { echo $$ $child $(cat orphan) > all; mv all pids; }
        wait";
    fs::write(shell.path("check.sh"), check)?;
    let mut member = shell.start(
        "rollkeep group join /web a --check 'sh check.sh' --check-every 200ms --check-timeout 2s",
    )?;
    let is_member = "rollkeep group ls /web | grep -q '^a '";
    shell.until(is_member)?;
    fs::write(shell.path("hang"), "")?;
    member.says("did not finish within 2s")?;
    shell.until("[ \"$(rollkeep group ls /web --json)\" = '[]' ]")?;
    eventually("the check's end", || Ok(shell.path("pids").exists() && shell.living("pids") == 0))?;
    fs::remove_file(shell.path("hang"))?;
    shell.until(is_member)?;
    member.signal(Signal::TERM)?;
    member.ends_with(0)
}

fn no_process_of_a_check_outlives_it_or_the_member(shell: &Shell) -> Result<()> {
    for (signal, end) in [(Signal::TERM, "wait"), (Signal::KILL, "wait"), (Signal::TERM, "true")] {
        let mut member = shell.start(&format!(
            "rollkeep group join /web a --check-every 1h \
             --check 'sleep 600 & echo $! > pids; echo started >&2; {end}'"
        ))?;
        member.says("started")?;
        if end == "wait" {
            ensure!(shell.living("pids") == 1);
            member.signal(signal)?;
            member.status()?;
        }
        eventually("the check's end", || Ok(shell.living("pids") == 0))?;
    }
    Ok(())
}

fn a_member_whose_check_passes_again_does_not_displace_its_successor(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    fs::write(shell.path("healthy"), "")?;
    let old = shell.start(&format!("rollkeep group join /web a --metadata 1 {WHILE_HEALTHY}"))?;
    observer.sees("joined a 1")?;
    fs::remove_file(shell.path("healthy"))?;
    observer.sees("left a Crash")?;

    let mut new = shell.start("rollkeep group join /web a --metadata 2")?;
    observer.sees("joined a 2")?;
    fs::write(shell.path("healthy"), "")?;
    old.says("waits until that is gone")?;
    new.signal(Signal::TERM)?;
    new.ends_with(0)?;
    observer.sees("left a Clean")?;
    observer.sees("joined a 1")
}
