//! `group join` and `group ls`, beside a Rust program in the same group.

use std::{
    fs,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rollkeep_conformance::proxy::Fault;
use rustix::process::Signal;
use serde_json::json;

use super::observer::Observer;
use crate::{Case, Shell, cases};

pub const CASES: &[Case] = cases![
    scripts_and_rust_programs_see_each_other,
    a_member_whose_name_is_taken_over_does_not_take_it_back,
];
pub const OVER_A_LINK: &[Case] = cases![
    a_member_that_cannot_leave_still_stops_its_command,
    a_member_that_was_failed_over_joins_anew,
];
pub const ANY_STORE: &[Case] = cases![
    a_command_that_fails_is_a_crash_and_one_that_succeeds_is_not,
    a_stopped_member_leaves_before_its_command_gets_the_signal,
    a_signal_to_the_whole_group_is_a_clean_departure_too,
    a_member_is_failed_over_only_if_it_asks_for_that,
    names_and_metadata_are_escaped_in_the_table_and_exact_in_json,
    a_wrong_member_is_refused_before_its_command_starts,
    options_work_at_every_level_of_a_group_command,
];

fn scripts_and_rust_programs_see_each_other(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    let mut script = shell.start(r#"rollkeep group join /web script --metadata '{"port":80}'"#)?;
    observer.sees(r#"joined script {"port":80}"#)?;
    let program = observer.run(observer.group.join("program", &json!([1])))?;
    observer.sees("joined program [1]")?;

    let listed = shell.json("rollkeep group ls /web --json")?;
    let expected =
        json!({"name": "program", "incarnation": program.incarnation(), "metadata": [1]});
    ensure!(listed[0] == expected && listed[1]["metadata"] == json!({"port": 80}), "{listed}");

    script.signal(Signal::TERM)?;
    script.ends_with(0)?;
    observer.sees("left script Clean")?;
    observer.run(program.leave())?;
    shell.prints("rollkeep group ls /web --json", "[]\n")
}

fn a_member_whose_name_is_taken_over_does_not_take_it_back(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    let mut first = shell.start("rollkeep group join /web a --metadata 1")?;
    observer.sees("joined a 1")?;
    let mut second = shell.start("rollkeep group join /web a --metadata 2 -- sh -c 'read line'")?;
    first.ends_with(3)?;
    first.says("another process has joined")?;

    let _third = shell.start("rollkeep group join /web a --metadata 3")?;
    second.says("another process has joined")?;
    writeln!(second.stdin()?)?;
    second.ends_with(0)?;
    let listed = shell.json("rollkeep group ls /web --json")?;
    ensure!(listed[0]["metadata"] == 3, "{listed}");
    Ok(())
}

fn a_command_that_fails_is_a_crash_and_one_that_succeeds_is_not(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    for (end, status, departure) in
        [("exit 0", 0, "Clean"), ("exit 7", 7, "Crash"), ("kill -9 $$", 137, "Crash")]
    {
        let line = format!("rollkeep group join /web a -- sh -c 'read line; {end}'");
        let mut member = shell.start(&line)?;
        observer.sees("joined a null")?;
        writeln!(member.stdin()?)?;
        member.ends_with(status)?;
        observer.sees(&format!("left a {departure}"))?;
    }
    // No record waits for a failover that nobody will run.
    shell.prints("rollkeep ls /web/joined; rollkeep ls /web/failing", "")
}

fn a_stopped_member_leaves_before_its_command_gets_the_signal(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    let mut member = shell.start(
        "rollkeep group join /web a -- sh -c '
            trap \"rollkeep group ls /web --json; exit 9\" TERM
            sleep 600 & echo ready; wait'",
    )?;
    member.shows("ready")?;
    observer.sees("joined a null")?;
    member.signal(Signal::TERM)?;
    member.ends_with(9)?;
    ensure!(member.stdout() == "ready\n[]\n", "{}", member.stdout());
    observer.sees("left a Clean")
}

fn a_member_that_cannot_leave_still_stops_its_command(shell: &Shell) -> Result<()> {
    let observer = Observer::start(shell)?;
    let (proxy, url) = observer.start_proxy(shell)?;
    let member = shell.start(&format!(
        "rollkeep --url '{url}' group join /web a -- sh -c '
            trap \"echo stopped; exit\" TERM
            sleep 600 & echo ready; wait'"
    ))?;
    member.shows("ready")?;
    proxy.link().set(Fault::BlackHole);
    let signalled = Instant::now();
    member.signal(Signal::TERM)?;
    member.shows("stopped")?;
    ensure!(signalled.elapsed() >= Duration::from_secs(5), "after {:?}", signalled.elapsed());
    member.says("could not leave the group within 5s")
}

fn a_member_that_was_failed_over_joins_anew(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    let (proxy, url) = observer.start_proxy(shell)?;
    let member = shell.start(&format!(
        "rollkeep --url '{url}' --set session-timeout=6s group join /web a --failover -- \
         sh -c 'echo ready; exec sleep 600'"
    ))?;
    member.shows("ready")?;
    observer.sees("joined a null")?;
    proxy.link().set(Fault::Cut);
    observer.sees("left a Crash")?;
    ensure!(observer.fail_one_over()? == "a");
    proxy.link().heal();
    member.says("was failed over")?;
    observer.sees("joined a null")
}

fn a_signal_to_the_whole_group_is_a_clean_departure_too(shell: &Shell) -> Result<()> {
    let mut observer = Observer::start(shell)?;
    let mut member = shell.start(
        "rollkeep group join /web a --check true --check-timeout 1h -- \
         sh -c 'echo ready; exec sleep 600'",
    )?;
    member.shows("ready")?;
    observer.sees("joined a null")?;
    member.signal_group(Signal::TERM)?;
    member.ends_with(143)?;
    observer.sees("left a Clean")
}

fn a_member_is_failed_over_only_if_it_asks_for_that(shell: &Shell) -> Result<()> {
    shell.run(1, "rollkeep group join /web plain -- false")?;
    shell.run(1, "rollkeep group join /web recorded --failover -- false")?;
    ensure!(Observer::start(shell)?.fail_one_over()? == "recorded");
    shell.prints("rollkeep ls /web/joined; rollkeep ls /web/failing", "")
}

fn names_and_metadata_are_escaped_in_the_table_and_exact_in_json(shell: &Shell) -> Result<()> {
    let metadata = "{\n\t\"text\": \"\u{9b}2J\\n\",\n\t\"big\": 123456789012345678901234567890\n}";
    fs::write(shell.path("metadata"), metadata)?;
    let job = shell.run(
        0,
        "rollkeep group join /web 'a\u{202e}$(touch run)' --metadata \"$(cat metadata)\" -- \
         sh -c 'rollkeep group ls /web > table; rollkeep group ls /web --json'",
    )?;
    let (table, json) = (shell.read("table"), job.stdout());
    let row = table.lines().nth(1).unwrap_or_default();
    ensure!(table.starts_with("NAME") && table.lines().count() == 2 && table.is_ascii(), table);
    ensure!(row.starts_with(r"a\u{202e}$(touch run)") && row.contains(r"\u{9b}2J"), table);
    let exact = "{\"text\": \"\u{9b}2J\\n\",\"big\": 123456789012345678901234567890}";
    ensure!(json.contains(exact) && json.lines().count() == 1, json);
    ensure!(!shell.path("run").exists());
    Ok(())
}

fn a_wrong_member_is_refused_before_its_command_starts(shell: &Shell) -> Result<()> {
    for (arguments, word) in [
        ("/web a --metadata '{port:80}'", "not JSON"),
        ("/web a/b", "name"),
        ("/web ''", "name"),
        ("/.registry a", "reserved"),
    ] {
        let line = format!("rollkeep group join {arguments} --check true -- echo ran");
        shell.fails(2, &line, &[word])?;
    }
    for options in ["--check-every 1s", "--check true --check-every 0"] {
        let refused = shell.run(2, &format!("rollkeep group join /web a {options} -- echo ran"))?;
        ensure!(refused.stderr().contains("--check") && refused.stdout().is_empty());
    }
    Ok(())
}

fn options_work_at_every_level_of_a_group_command(shell: &Shell) -> Result<()> {
    let _member =
        shell.start("rollkeep group join /web a --url sqlite:own.db --set namespace=x")?;
    shell.until("rollkeep --url sqlite:own.db --set namespace=x group ls /web | grep -q '^a '")?;
    for line in [
        "group --url sqlite:own.db --set namespace=x --json ls /web",
        "--set namespace=y group --set namespace=z ls /web --set namespace=x --json --url sqlite:own.db",
        "--set url=sqlite:own.db group --set namespace=x ls --set request-timeout=1m --json /web",
    ] {
        ensure!(shell.json(&format!("rollkeep {line}"))?[0]["name"] == "a", line);
    }
    Ok(())
}
