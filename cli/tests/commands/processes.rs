//! What becomes of the command that `lock` runs, and of its children.

use std::{fs, io::Write};

use anyhow::{Result, ensure};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rustix::process::Signal;

use crate::{
    Case, Shell, cases,
    shell::{Job, eventually},
};

pub const CASES: &[Case] = cases![
    the_commands_status_and_input_are_passed_on,
    a_lost_lock_ends_every_descendant,
    no_descendant_outlives_a_killed_rollkeep,
    sigterm_reaches_the_command_while_the_lock_is_still_held,
    a_daemon_that_the_command_left_on_purpose_lives_on,
    removed_side_files_end_the_command_and_undo_no_later_write,
];
pub const OVER_A_LINK: &[Case] =
    cases![a_holder_that_is_cut_off_ends_its_command_before_the_lock_passes_on];
pub const ON_A_TERMINAL: &[Case] =
    cases![a_command_can_read_the_terminal_and_hears_ctrl_c, get_adds_a_newline_on_a_terminal];

/// A command that ignores SIGTERM, with a child that does too, and an orphan.
const FAMILY: &str = "
    trap '' TERM
    sleep 600 & echo $! >> pids
    (sleep 600 & echo $! >> pids)
    echo $$ >> pids; echo ready; wait";

/// Waits for the lock, and fails if one of the family is alive when it comes.
const SUCCESSOR: &str =
    "rollkeep lock /lock -- sh -c 'for pid in $(cat pids); do ! kill -0 $pid || exit; done 2>&-'";

fn start_family(shell: &Shell, url: &str) -> Result<Job> {
    fs::write(shell.path("family.sh"), FAMILY)?;
    let holder = shell
        .start(&format!("rollkeep --url '{url}?session-timeout=8s' lock /lock -- sh family.sh"))?;
    holder.shows("ready")?;
    ensure!(shell.living("pids") == 3);
    Ok(holder)
}

fn the_commands_status_and_input_are_passed_on(shell: &Shell) -> Result<()> {
    shell.prints("echo in | rollkeep lock /lock -- cat", "in\n")?;
    shell.prints("rollkeep lock /lock -- printf '%s|' -- --json 'a b' ''", "--|--json|a b||")?;
    shell.run(42, "rollkeep lock /lock -- sh -c 'exit 42'")?;
    shell.run(137, "rollkeep lock /lock -- sh -c 'kill -9 $$'")?;
    shell.fails(127, "rollkeep lock /lock -- ./absent", &["cannot run ./absent"])?;
    shell.prints("rollkeep ls /lock", "")
}

fn a_lost_lock_ends_every_descendant(shell: &Shell) -> Result<()> {
    let mut holder = start_family(shell, &shell.server.url())?;
    shell.run(0, "rollkeep rm -r /lock")?;
    holder.ends_with(3)?;
    ensure!(shell.living("pids") == 0);
    Ok(())
}

fn no_descendant_outlives_a_killed_rollkeep(shell: &Shell) -> Result<()> {
    let holder = start_family(shell, &shell.server.url())?;
    holder.signal(Signal::KILL)?;
    shell.run(0, SUCCESSOR).map(drop)
}

fn a_holder_that_is_cut_off_ends_its_command_before_the_lock_passes_on(
    shell: &Shell,
) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let proxy = runtime.block_on(Proxy::start(shell.server.setup().address().to_string()))?;
    let mut holder = start_family(shell, &shell.server.url_at(proxy.address()))?;
    proxy.link().set(Fault::BlackHole);
    shell.run(0, SUCCESSOR)?;
    holder.ends_with(3)
}

fn sigterm_reaches_the_command_while_the_lock_is_still_held(shell: &Shell) -> Result<()> {
    let mut holder = shell.start(
        "rollkeep lock /lock -- sh -c '
            trap \"rollkeep put --fence /k tidied; exit 9\" TERM
            sleep 600 & echo $! > pids; echo ready; wait'",
    )?;
    holder.shows("ready")?;
    holder.signal(Signal::TERM)?;
    holder.ends_with(9)?;
    ensure!(shell.living("pids") == 0);
    shell.prints("rollkeep ls /lock && rollkeep get /k", "tidied")
}

fn a_daemon_that_the_command_left_on_purpose_lives_on(shell: &Shell) -> Result<()> {
    shell.run(0, "mkfifo go; rollkeep lock /lock -- sh -c '(cat go > done) &'")?;
    shell.run(0, "echo alive > go")?;
    eventually("the daemon", || Ok(fs::read_to_string(shell.path("done"))? == "alive\n"))
}

fn a_command_can_read_the_terminal_and_hears_ctrl_c(shell: &Shell) -> Result<()> {
    let dialogue = "
        trap 'echo interrupted' INT
        echo ready; read first < /dev/tty; echo \"got $first\"
        until read second < /dev/tty; do :; done; echo \"got $second\"; exit 5";
    fs::write(shell.path("dialogue.sh"), dialogue)?;
    let mut terminal =
        shell.start("script -qec 'exec rollkeep lock /lock -- sh dialogue.sh' /dev/null")?;
    for (prompt, typed) in [("ready", "one\n"), ("got one", "\x03"), ("interrupted", "two\n")] {
        terminal.shows(prompt)?;
        terminal.stdin()?.write_all(typed.as_bytes())?;
    }
    terminal.ends_with(5)?;
    let screen = terminal.stdout();
    ensure!(screen.matches("interrupted").count() == 1 && screen.contains("got two"), "{screen}");
    Ok(())
}

fn get_adds_a_newline_on_a_terminal(shell: &Shell) -> Result<()> {
    shell.run(0, "rollkeep put /k v")?;
    shell.start("script -qec 'rollkeep get /k' /dev/null")?.shows("v\r\n")
}

/// The holder is frozen, so that the other process starts a new log before the holder notices.
fn removed_side_files_end_the_command_and_undo_no_later_write(shell: &Shell) -> Result<()> {
    shell.run(0, "rollkeep put /key old")?;
    let mut holder = shell
        .start("rollkeep lock /lock -- sh -c 'rollkeep put /key old; echo ready; sleep 600'")?;
    holder.shows("ready")?;
    holder.signal(Signal::STOP)?;
    for name in ["registry.db-wal", "registry.db-shm"] {
        fs::remove_file(shell.server.setup().data().join(name))?;
    }
    shell.run(0, "rollkeep put /key new")?;
    holder.signal(Signal::CONT)?;
    ensure!(holder.status()? != Some(0) && holder.stderr().contains("removed or replaced"));
    shell.prints("rollkeep get /key", "new")
}
