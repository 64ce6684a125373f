//! `group watch`.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rollkeep_conformance::proxy::Fault;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::observer::Observer;
use crate::{
    Case, Shell, cases,
    shell::{Job, eventually},
};

pub const CASES: &[Case] = cases![the_command_runs_at_the_start_and_after_each_change];
pub const OVER_A_LINK: &[Case] = cases![an_unreachable_store_is_not_an_empty_group];
pub const AFTER_AN_EXPIRY: &[Case] = cases![members_get_time_to_return_after_an_outage];
pub const ANY_STORE: &[Case] = cases![
    changes_during_a_run_are_merged_into_one_more_run,
    a_command_that_fails_runs_again_without_a_change,
    a_command_need_not_read_its_input,
    a_stopped_watch_ends_its_command,
    a_watch_without_a_command_prints_each_list,
];

/// The names in each whole line that the job has printed, such as `["", "a", "a b"]`.
fn lists(job: &Job) -> Result<Vec<String>> {
    let names = |line: &str| {
        let members: Vec<Value> = serde_json::from_str(line).context(line.to_owned())?;
        Ok(members.iter().filter_map(|it| it["name"].as_str()).collect::<Vec<_>>().join(" "))
    };
    job.stdout().split_inclusive('\n').filter(|line| line.ends_with('\n')).map(names).collect()
}

/// Waits until the last list has these names.
fn ends_on(job: &Job, names: &str) -> Result<()> {
    eventually(names, || Ok(lists(job)?.last().is_some_and(|last| last == names)))
        .with_context(|| format!("it printed {:?} and said {:?}", job.stdout(), job.stderr()))
}

fn the_command_runs_at_the_start_and_after_each_change(shell: &Shell) -> Result<()> {
    let observer = Observer::start(shell)?;
    let mut watch = shell.start("rollkeep group watch /web --exec cat")?;
    ends_on(&watch, "")?;
    let member = observer.run(observer.group.join("a", &json!("first")))?;
    watch.shows(r#""metadata":"first""#)?;
    observer.run(member.update(&json!("second")))?;
    watch.shows(r#""metadata":"second""#)?;
    observer.run(member.leave())?;
    ends_on(&watch, "")?;
    watch.signal(Signal::TERM)?;
    watch.ends_with(0)?;
    ensure!(lists(&watch)? == ["", "a", "a", ""], watch.stdout());
    Ok(())
}

fn changes_during_a_run_are_merged_into_one_more_run(shell: &Shell) -> Result<()> {
    let observer = Observer::start(shell)?;
    let watch = shell.start(
        "rollkeep group watch /web --exec '
            mkdir running || touch overlap
            cat; until [ -e go ]; do sleep 0.05; done; rmdir running'",
    )?;
    ends_on(&watch, "")?;
    let names: Vec<String> = ('a'..='t').map(String::from).collect();
    let join = |name: &String| observer.run(observer.group.join(name, &json!(null)));
    let _members = names.iter().map(join).collect::<Result<Vec<_>>>()?;
    fs::write(shell.path("go"), "")?;
    ends_on(&watch, &names.join(" "))?;
    // The watch may still have been reading the changes when the first run ended.
    ensure!(lists(&watch)?.len() <= names.len() / 2, watch.stdout());
    ensure!(!shell.path("overlap").exists());
    Ok(())
}

fn a_command_that_fails_runs_again_without_a_change(shell: &Shell) -> Result<()> {
    let watch = shell.start("rollkeep group watch /web --exec 'test -e mended && cat'")?;
    watch.says("the command failed with status 1, and will run again within 1s")?;
    fs::write(shell.path("mended"), "")?;
    ends_on(&watch, "")
}

fn a_command_need_not_read_its_input(shell: &Shell) -> Result<()> {
    let observer = Observer::start(shell)?;
    // This is more than a pipe holds.
    let member = observer.run(observer.group.join("a", &json!("x".repeat(300_000))))?;
    let watch = shell.start("rollkeep group watch /web --exec 'echo ran'")?;
    let reader = shell.start("rollkeep group watch /web --exec cat")?;
    watch.shows("ran\n")?;
    ends_on(&reader, "a")?;
    observer.run(member.leave())?;
    watch.shows("ran\nran\n")?;
    ensure!(!watch.stderr().contains("the command"), watch.stderr());
    Ok(())
}

fn a_stopped_watch_ends_its_command(shell: &Shell) -> Result<()> {
    let mut watch = shell.start(
        "rollkeep group watch /web --exec 'sleep 600 & echo $! $$ > pids; echo ran; wait'",
    )?;
    watch.shows("ran")?;
    ensure!(shell.living("pids") == 2);
    watch.signal(Signal::TERM)?;
    watch.ends_with(0)?;
    ensure!(shell.living("pids") == 0);
    Ok(())
}

fn a_watch_without_a_command_prints_each_list(shell: &Shell) -> Result<()> {
    shell.run(0, "rollkeep put /other value")?;
    let json = shell.start("rollkeep group watch /web --json")?;
    let table = shell.start("rollkeep group watch /web")?;
    ends_on(&json, "")?;
    table.shows("METADATA\n")?;
    // A watch writes no client record.
    shell.prints("rollkeep clients --json", "[]\n")?;
    let _member = shell.start("rollkeep group join /web a --metadata 7")?;
    ends_on(&json, "a")?;
    table.shows("  7\n")?;
    shell.prints("rollkeep group watch /web | head -c 4", "NAME")
}

fn an_unreachable_store_is_not_an_empty_group(shell: &Shell) -> Result<()> {
    let observer = Observer::start(shell)?;
    let (proxy, url) = observer.start_proxy(shell)?;
    let _first = observer.run(observer.group.join("a", &json!(null)))?;
    let line = format!("rollkeep --url '{url}' group watch /web --exec cat");
    let watch = shell.start(&line)?;
    ends_on(&watch, "a")?;

    proxy.link().set(Fault::Cut);
    let late = shell.run(3, &format!("{line} --set connection-timeout=300ms"))?;
    ensure!(late.stdout().is_empty());
    let _second = observer.run(observer.group.join("b", &json!(null)))?;
    proxy.link().heal();
    ends_on(&watch, "a b")?;
    ensure!(lists(&watch)? == ["a", "a b"], watch.stdout());
    Ok(())
}

fn members_get_time_to_return_after_an_outage(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    let (proxy, url) = observer.start_proxy(shell)?;
    let member = shell.start("rollkeep --set session-timeout=6s group join /web a")?;
    observer.sees("joined a null")?;
    let watch = shell.start(&format!("rollkeep --url '{url}' group watch /web --exec cat"))?;
    ends_on(&watch, "a")?;

    proxy.link().set(Fault::Cut);
    member.signal(Signal::KILL)?;
    observer.sees("left a Crash")?;
    let healed = Instant::now();
    proxy.link().heal();
    ends_on(&watch, "")?;
    ensure!(healed.elapsed() >= Duration::from_secs(10), "after {:?}", healed.elapsed());
    Ok(())
}
