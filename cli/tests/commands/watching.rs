//! `watch`, `register` and `clients`.

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::{Case, Shell, cases};

pub const CASES: &[Case] = cases![
    a_watch_prints_each_event_at_once,
    a_killed_registration_goes_with_its_session,
    a_stopped_registration_is_removed_at_once,
];
pub const ANY_STORE: &[Case] = cases![
    a_closed_pipe_ends_a_command_quietly,
    a_stalled_reader_does_not_keep_a_watch_from_stopping,
    a_watch_prints_json_lines,
    a_registration_lasts_as_long_as_its_command,
    a_registration_that_is_taken_over_fails,
    a_value_may_begin_with_a_dash,
];

fn a_watch_prints_each_event_at_once(shell: &Shell) -> Result<()> {
    shell.run(0, "rollkeep put /a one && rollkeep put /ab beside")?;
    let mut watch = shell.start("rollkeep watch /a")?;
    let mut expected = String::new();
    for (line, events) in [
        ("true", "added /a one\nsynced\n"),
        (r"printf 'x\n\033[2J' | rollkeep put /a/b -", "added /a/b x\\n\\u{1b}[2J\n"),
        ("rollkeep put /a/b two", "updated /a/b two\n"),
        ("rollkeep rm /a/b", "removed /a/b two\n"),
    ] {
        shell.run(0, line)?;
        expected += events;
        watch.shows(&expected)?;
    }
    watch.signal(Signal::INT)?;
    watch.ends_with(0)?;
    ensure!(watch.stdout() == expected && watch.stderr().is_empty());
    Ok(())
}

/// How soon a session expires is for the conformance suite to show.
fn a_killed_registration_goes_with_its_session(shell: &Shell) -> Result<()> {
    let watch = shell.start("rollkeep watch /nodes")?;
    let settings = "--set session-timeout=6s --set client-name=node-1";
    let node = shell.start(&format!("rollkeep {settings} register /nodes/n1 load=3"))?;
    watch.shows("added /nodes/n1 load=3\n")?;
    let is_listed =
        || Ok::<_, anyhow::Error>(shell.run(0, "rollkeep clients")?.stdout().contains("node-1"));
    ensure!(is_listed()?);
    node.signal(Signal::KILL)?;
    watch.shows("removed /nodes/n1 load=3\n")?;
    ensure!(!is_listed()?);
    shell.prints("rollkeep ls /nodes", "")
}

fn a_stopped_registration_is_removed_at_once(shell: &Shell) -> Result<()> {
    for signal in [Signal::INT, Signal::TERM] {
        let mut node = shell.start("rollkeep --set client-name=node-1 register /n1 up")?;
        shell.until("rollkeep get /n1")?;
        let clients = shell.json("rollkeep clients --json")?;
        let owner = &shell.json("rollkeep get --json /n1")?["owner"];
        ensure!(clients[0]["name"] == "node-1" && clients[0]["session"] == *owner, "{clients}");
        node.signal(signal)?;
        node.ends_with(0)?;
        shell.prints("rollkeep ls && rollkeep clients --json", "[]\n")?;
    }
    Ok(())
}

fn a_closed_pipe_ends_a_command_quietly(shell: &Shell) -> Result<()> {
    shell.run(0, "head -c 500000 /dev/zero | rollkeep put /big -")?;
    shell.prints("(rollkeep get /big; echo $? > status) | true; cat status", "0\n")?;
    // No event follows, so no failed write can tell the watch.
    shell.prints(
        "(rollkeep watch /idle; echo $? > status) | head -n 1; cat status",
        "synced\n0\n",
    )?;
    shell.prints("rollkeep clients --json", "[]\n")
}

fn a_stalled_reader_does_not_keep_a_watch_from_stopping(shell: &Shell) -> Result<()> {
    shell.run(0, "head -c 500000 /dev/zero | rollkeep put /big - && mkfifo pipe")?;
    let reader = shell.start("sh -c 'head -c 5; exec sleep 600' < pipe")?;
    let mut watch = shell.start("rollkeep watch /big > pipe")?;
    reader.shows("added")?;
    watch.signal(Signal::TERM)?;
    watch.ends_with(0)
}

fn a_watch_prints_json_lines(shell: &Shell) -> Result<()> {
    let line = "rollkeep put /k v && rollkeep watch --json --timestamps /k | head -n 1";
    let event = shell.json(line)?;
    ensure!([&event["event"], &event["key"], &event["value"]] == ["added", "/k", "v"], "{event}");
    event["time"].as_str().unwrap_or_default().parse::<jiff::Timestamp>()?;
    Ok(())
}

fn a_registration_lasts_as_long_as_its_command(shell: &Shell) -> Result<()> {
    let job = shell.run(7, "rollkeep register /n1 up -- sh -c 'rollkeep get /n1; exit 7'")?;
    ensure!(job.stdout() == "up");
    shell.prints("rollkeep ls", "")
}

fn a_registration_that_is_taken_over_fails(shell: &Shell) -> Result<()> {
    let mut old = shell.start("rollkeep register /n1 old")?;
    shell.until("rollkeep get /n1")?;
    let _new = shell.start("rollkeep register /n1 new")?;
    old.ends_with(3)?;
    ensure!(old.stderr().contains("no longer registered"));
    shell.prints("rollkeep get /n1", "new")
}

fn a_value_may_begin_with_a_dash(shell: &Shell) -> Result<()> {
    for (written, value) in [
        ("-Xmx1g", "-Xmx1g"),
        ("--port=80", "--port=80"),
        ("-5", "-5"),
        ("-Xmx1g --json", "-Xmx1g"),
        ("-- -v", "-v"),
        ("-- --json", "--json"),
    ] {
        shell.prints(&format!("rollkeep register /n {written} -- rollkeep get /n"), value)?;
    }
    let _node = shell.start("rollkeep register /alone -- -Xmx1g")?;
    shell.until("[ \"$(rollkeep get /alone)\" = -Xmx1g ]")?;
    shell.fails(2, "rollkeep register /n -- true", &["value is missing"])?;
    shell.prints("rollkeep put /k -- -Xmx1g && rollkeep get /k", "-Xmx1g")
}
