//! Signals to `lock` and `register`, to their process group, and from a terminal.

use std::{fs, io::Write};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    Case, Shell, cases,
    shell::{Job, eventually},
};

pub const CASES: &[Case] = cases![
    no_signal_to_the_group_leaves_a_worker_without_the_lock,
    a_command_that_exits_on_a_hang_up_leaves_no_worker,
    a_command_that_exits_on_a_rare_signal_leaves_no_worker,
    a_sigterm_to_both_processes_reaches_the_command,
    a_killed_supervisor_leaves_no_worker,
    each_signal_reaches_the_command_once,
    a_worker_below_a_shell_gets_one_sigterm,
    a_command_in_a_group_of_its_own_gets_the_groups_signals,
    nohup_keeps_the_command_running,
    a_command_that_does_not_stop_keeps_its_lock,
];
pub const ON_A_TERMINAL: &[Case] = cases![
    a_closed_terminal_leaves_no_worker,
    the_terminals_keys_reach_the_command_once,
    ctrl_z_suspends_every_process_and_fg_resumes_them,
    a_suspended_command_is_ended_before_the_lock_passes_on,
];

/// Prints the name of each signal that it gets, and goes on.
const WORKER: &str = r#"
    for name in HUP INT QUIT ILL ABRT FPE USR1 SEGV USR2 ALRM TERM TSTP XCPU WINCH PIPE; do
        trap "echo got $name." $name
    done
    echo $$ > worker; echo ready.
    while [ $((rounds += 1)) -le 600 ]; do
        (trap '' TSTP; exec sleep 1) & wait $!
    done 2>&-"#;

/// The test runner may have been started with some signals ignored, which a shell cannot undo.
const PLAIN: &str = "env --default-signal";
const LOCK: &str = "rollkeep --set session-timeout=8s lock /lock --";
/// The shell dies of a signal that the worker survives.
const BELOW_A_SHELL: &str = "sh -c 'sh worker.sh; true'";
/// Waits for the lock, and fails if the worker is alive when it comes.
const RIVAL: &str = "rollkeep lock /lock -- sh -c '! ps -o stat= -p $(cat worker) | grep -v Z'";

fn write_worker(shell: &Shell) -> Result<()> {
    // Without `ps`, the rival would see no worker.
    shell.run(0, "ps -p $$")?;
    Ok(fs::write(shell.path("worker.sh"), WORKER)?)
}

fn start(shell: &Shell, line: &str) -> Result<Job> {
    write_worker(shell)?;
    let job = shell.start(&format!("{PLAIN} {line}"))?;
    job.shows("ready.")?;
    Ok(job)
}

fn pid(shell: &Shell, file: &str) -> Result<Pid> {
    Pid::from_raw(fs::read_to_string(shell.path(file))?.trim().parse()?).context("no process id")
}

/// Waits until the worker has got this signal so many times.
fn gets(job: &Job, name: &str, times: usize) -> Result<()> {
    let count = || job.stdout().matches(&format!("got {name}.")).count();
    eventually(name, || Ok(count() >= times)).with_context(|| job.stdout())?;
    ensure!(count() == times, "{name} came more than {times} times: {}", job.stdout());
    Ok(())
}

fn no_signal_to_the_group_leaves_a_worker_without_the_lock(shell: &Shell) -> Result<()> {
    let caught = [Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::ALARM];
    for signal in caught.into_iter().chain([Signal::ABORT, Signal::ILL]) {
        let holder = start(shell, &format!("{LOCK} {BELOW_A_SHELL}"))?;
        holder.signal_group(signal)?;
        shell.run(0, RIVAL).with_context(|| format!("after {signal:?}"))?;
    }
    Ok(())
}

fn a_command_that_exits_on_a_hang_up_leaves_no_worker(shell: &Shell) -> Result<()> {
    let mut holder =
        start(shell, &format!("{LOCK} sh -c 'trap \"exit 7\" HUP; sh worker.sh & wait'"))?;
    holder.signal_group(Signal::HUP)?;
    shell.run(0, RIVAL)?;
    holder.ends_with(7)
}

fn a_command_that_exits_on_a_rare_signal_leaves_no_worker(shell: &Shell) -> Result<()> {
    for (signal, name) in [(Signal::XCPU, "XCPU"), (Signal::PIPE, "PIPE")] {
        let command = format!("sh -c 'trap \"exit 0\" {name}; sh worker.sh & wait'");
        let holder = start(shell, &format!("{LOCK} {command}"))?;
        holder.signal_group(signal)?;
        shell.run(0, RIVAL).with_context(|| format!("after {name}"))?;
    }
    Ok(())
}

/// As `kill $(pidof rollkeep)` sends it.
fn a_sigterm_to_both_processes_reaches_the_command(shell: &Shell) -> Result<()> {
    let holder =
        start(shell, &format!("{LOCK} sh -c 'echo $PPID > supervisor; exec sh worker.sh'"))?;
    for times in 1..=2 {
        kill_process(pid(shell, "supervisor")?, Signal::TERM)?;
        holder.signal(Signal::TERM)?;
        gets(&holder, "TERM", times)?;
    }
    Ok(())
}

fn a_killed_supervisor_leaves_no_worker(shell: &Shell) -> Result<()> {
    let mut holder =
        start(shell, &format!("{LOCK} sh -c 'echo $PPID > supervisor; sh worker.sh; true'"))?;
    kill_process(pid(shell, "supervisor")?, Signal::KILL)?;
    shell.run(0, RIVAL)?;
    holder.ends_with(137)
}

fn each_signal_reaches_the_command_once(shell: &Shell) -> Result<()> {
    let signals = [
        (Signal::TERM, "TERM"),
        (Signal::INT, "INT"),
        (Signal::HUP, "HUP"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
    ];
    for (command, is_held) in [
        ("lock /lock", "[ -n \"$(rollkeep ls /lock)\" ]"),
        ("register /node up", "rollkeep get /node"),
    ] {
        let job = start(shell, &format!("rollkeep {command} -- sh worker.sh"))?;
        for (round, (signal, name)) in signals.into_iter().enumerate() {
            job.signal_group(signal)?;
            gets(&job, name, 1)?;
            // Signals are passed on in order, so a copy of the first would come before this one.
            job.signal(Signal::ALARM)?;
            gets(&job, "ALRM", round + 1)?;
            gets(&job, name, 1)?;
            job.signal(signal)?;
            gets(&job, name, 2)?;
        }
        shell.run(0, is_held)?;
        signals.iter().try_for_each(|(_, name)| gets(&job, name, 2))?;
    }
    Ok(())
}

fn a_worker_below_a_shell_gets_one_sigterm(shell: &Shell) -> Result<()> {
    for send in [Job::signal_group, Job::signal] {
        let mut holder = start(shell, &format!("rollkeep lock /lock -- {BELOW_A_SHELL}"))?;
        send(&holder, Signal::TERM)?;
        holder.ends_with(143)?;
        gets(&holder, "TERM", 1)?;
    }
    Ok(())
}

fn a_command_in_a_group_of_its_own_gets_the_groups_signals(shell: &Shell) -> Result<()> {
    let holder = start(shell, &format!("{LOCK} setsid sh worker.sh"))?;
    holder.signal_group(Signal::HUP)?;
    gets(&holder, "HUP", 1)?;
    holder.signal(Signal::KILL)?;
    shell.run(0, RIVAL).map(drop)
}

fn nohup_keeps_the_command_running(shell: &Shell) -> Result<()> {
    let script = "echo ready.; read line; (cat go > done) & exit 4";
    shell.run(0, "mkfifo go")?;
    let mut holder = start(shell, &format!("nohup rollkeep lock /lock -- sh -c '{script}'"))?;
    holder.signal_group(Signal::HUP)?;
    shell.fails(1, "rollkeep lock /lock --timeout 0 -- true", &["not acquired"])?;
    holder.stdin()?.write_all(b"go on\n")?;
    holder.ends_with(4)?;
    // The hang-up did not count as a request to stop, so the command's daemon lives on.
    shell.run(0, "echo alive > go")?;

    // A service that installs a handler of its own can still be told to reload.
    let service = start(shell, &format!("nohup rollkeep register /n up -- {PLAIN} sh worker.sh"))?;
    service.signal(Signal::HUP)?;
    gets(&service, "HUP", 1)
}

fn a_command_that_does_not_stop_keeps_its_lock(shell: &Shell) -> Result<()> {
    let holder = start(shell, &format!("{LOCK} sh worker.sh"))?;
    holder.signal_group(Signal::TSTP)?;
    gets(&holder, "TSTP", 1)?;
    // Longer than a session without heartbeats lasts.
    shell.fails(1, "rollkeep lock /lock --timeout 15s -- true", &["not acquired"])
}

/// An interactive shell with job control, on a pseudo-terminal.
struct Terminal(Job);

impl Terminal {
    /// Opens it, and types a command that starts the worker.
    fn running(shell: &Shell, command: &str) -> Result<Self> {
        write_worker(shell)?;
        let line = format!("{PLAIN} HISTFILE= script -qec 'exec bash --norc -i' /dev/null");
        let mut terminal = Self(shell.start(&line)?);
        terminal.answers(&format!("{command}\n"), "ready.")?;
        Ok(terminal)
    }

    /// Types, and waits for text that was not on the screen so often before.
    fn answers(&mut self, typed: &str, answer: &str) -> Result<()> {
        let before = self.0.stdout().matches(answer).count();
        self.0.stdin()?.write_all(typed.as_bytes())?;
        eventually(answer, || Ok(self.0.stdout().matches(answer).count() > before))
            .with_context(|| self.0.stdout())
    }
}

fn a_closed_terminal_leaves_no_worker(shell: &Shell) -> Result<()> {
    let terminal = Terminal::running(shell, &format!("{LOCK} {BELOW_A_SHELL}"))?;
    terminal.0.signal(Signal::KILL)?;
    shell.run(0, RIVAL).map(drop)
}

fn the_terminals_keys_reach_the_command_once(shell: &Shell) -> Result<()> {
    let line = "sh -c 'echo $$ > holder; exec rollkeep lock /lock -- sh worker.sh'";
    let mut terminal = Terminal::running(shell, line)?;
    terminal.answers("\x03", "got INT.")?;
    terminal.answers("\x1c", "got QUIT.")?;
    terminal.answers("\x1a", "got TSTP.")?;
    kill_process(pid(shell, "holder")?, Signal::ALARM)?;
    ["ALRM", "INT", "QUIT", "TSTP"].iter().try_for_each(|name| gets(&terminal.0, name, 1))?;
    // A SIGINT that is not from the terminal is passed on, although the job is in the foreground.
    kill_process(pid(shell, "holder")?, Signal::INT)?;
    gets(&terminal.0, "INT", 2)
}

fn ctrl_z_suspends_every_process_and_fg_resumes_them(shell: &Shell) -> Result<()> {
    let worker_is_stopped = "ps -o stat= -p $(cat worker) | grep T";
    let script = "sh worker.sh & read line; echo \"read $line.\"; kill -9 $!; exit 6";
    let line = format!("rollkeep --set session-timeout=5m lock /lock -- sh -c '{script}'");
    let mut terminal = Terminal::running(shell, &line)?;
    for _ in 0..2 {
        terminal.answers("\x1a", "Stopped")?;
        shell.until(worker_is_stopped)?;
        terminal.0.stdin()?.write_all(b"fg; echo status $?.\n")?;
        shell.until(&format!("! {worker_is_stopped}"))?;
    }
    terminal.answers("this\n", "status 6.")?;
    terminal.0.shows("read this.")
}

fn a_suspended_command_is_ended_before_the_lock_passes_on(shell: &Shell) -> Result<()> {
    let mut terminal = Terminal::running(shell, &format!("{LOCK} {BELOW_A_SHELL}"))?;
    terminal.answers("\x1a", "Stopped")?;
    shell.run(0, RIVAL)?;
    terminal.answers("fg; echo status $?.\n", "status 3.")?;
    terminal.0.shows("was lost")
}
