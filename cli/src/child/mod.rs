//! Runs the user's command so that it can be ended, together with every process that it started.
//!
//! ```text
//! rollkeep ── supervisor ── launcher, which becomes the command ── its children
//! ```
//!
//! The [`Supervisor`] is a second process of this program. It survives a `kill -9` of `rollkeep`,
//! and then ends the command. All these processes stay in one process group, so the terminal,
//! Ctrl-C and job control work as if the shell had started the command itself.
//!
//! `rollkeep` tells the supervisor over a [`channel`] which signals it has received. The
//! supervisor's [`relay`] decides which of them must be passed on to the command.
//!
//! A [`Child`] is the one command that `rollkeep` stands in for. A [`Script`] is a shell line that
//! `rollkeep` runs many times for its own purposes, such as a health check.

mod catcher;
mod channel;
mod descendants;
mod exclusive;
mod launcher;
mod mask;
mod proc_status;
mod relay;
mod script;
mod supervisor;
mod suspension;
mod witness;

use std::{
    ffi::OsString,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::Command,
    time::Duration,
};

use rustix::process::Signal;

use self::{
    catcher::SignalCatcher,
    channel::{Message, ToSupervisor},
};
pub use self::{
    exclusive::{Exclusive, FENCE_VARIABLE},
    launcher::Launcher,
    script::Script,
    supervisor::Supervisor,
};
use crate::{
    error::{CliError, CliResult, status_for_signal},
    signals::Signals,
};

/// The names of the two hidden commands. They must not change: on systems other than Linux, a
/// running `rollkeep` may start a newer binary that has replaced its file.
pub const SUPERVISOR: &str = "internal-keeper";
pub const LAUNCHER: &str = "internal-launcher";
const MAX_GRACE_PERIOD: Duration = Duration::from_millis(2500);

/// What `rollkeep` holds while the command runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    /// A lock. The command must not run without it.
    Lock,
    /// A registration. It is published again after a lost session, so the command may keep running.
    Registration,
}

/// What a wait for the command ended with.
pub enum Event {
    /// The command has ended, with this status.
    Exited(CliResult),
    /// `rollkeep` has received Ctrl-C or SIGTERM, and has not passed it on.
    StopRequested(Signal),
}

pub struct Child {
    supervisor: tokio::process::Child,
    channel: ToSupervisor,
    catcher: SignalCatcher,
    grace: Duration,
    /// Whether every process below this one belongs to the command.
    owns_descendants: bool,
    /// Whether `catcher` has seen Ctrl-C or SIGTERM.
    has_caught_stop: bool,
}

impl Child {
    pub fn start(
        command: &[OsString],
        variables: impl IntoIterator<Item = (&'static str, String)>,
        holding: Holding,
        session_timeout: Duration,
    ) -> CliResult<Self> {
        // The client reports a lock as lost some time before the store can expire the session. The
        // command gets half of that time to exit after SIGTERM.
        let grace = (session_timeout / 8).min(MAX_GRACE_PERIOD);
        let start = || {
            // A shell that became this process by `exec` may have left children of its own.
            let owns_descendants = !descendants::exist();
            if owns_descendants {
                descendants::adopt_orphans()?;
            }
            let (mut supervisor, channel) = prepare_supervisor(grace, io::stdin().as_fd())?;
            if holding == Holding::Lock {
                // How long the command may be suspended. Heartbeats are at most a third of the
                // timeout apart, so the session survives a pause of half the timeout.
                supervisor.arg((session_timeout / 2).as_millis().to_string());
            }
            supervisor.arg("--").args(command).envs(variables);
            let (catcher, supervisor) =
                SignalCatcher::around_spawn(|| tokio::process::Command::from(supervisor).spawn())?;
            Ok(Self {
                supervisor,
                channel,
                catcher,
                grace,
                owns_descendants,
                has_caught_stop: false,
            })
        };
        start().map_err(cannot_start)
    }

    /// Passes signals on until the command ends, and returns its exit status. Cancel-safe.
    pub async fn wait(&mut self, signals: &mut Signals) -> CliResult {
        loop {
            match self.next_event(signals).await {
                Event::Exited(result) => return result,
                Event::StopRequested(signal) => self.channel.send(Message::Received(signal)),
            }
        }
    }

    /// Like [`wait`](Self::wait), but also returns at the first Ctrl-C or SIGTERM. The caller then
    /// gives that signal to [`pass_on_after`](Self::pass_on_after). Cancel-safe.
    pub async fn wait_unless_stopped(&mut self, signals: &mut Signals) -> Event {
        let event = self.next_event(signals).await;
        self.report_caught_signals();
        match event {
            // A signal to the whole group may end the command before `signals` reports it.
            Event::Exited(_) if self.has_caught_stop => Event::StopRequested(signals.next().await),
            event => event,
        }
    }

    /// Runs `work`, and then passes the signal on. Another Ctrl-C or SIGTERM cancels `work`, and
    /// the result is then `None`. A signal that was sent to the whole group cannot be delayed.
    pub async fn pass_on_after<T>(
        &mut self,
        signal: Signal,
        signals: &mut Signals,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        // The supervisor is told at once, so that it can see whether the group got the signal.
        self.channel.send(Message::Hold);
        self.channel.send(Message::Received(signal));
        let result = tokio::select! {
            result = work => Some(result),
            another = signals.next() => {
                self.channel.send(Message::Received(another));
                None
            }
        };
        self.channel.send(Message::Release);
        result
    }

    /// Ends the command and its children, and waits until they are gone.
    pub async fn end(mut self) {
        self.channel.close();
        let _ = self.wait_for_exit().await;
    }

    async fn next_event(&mut self, signals: &mut Signals) -> Event {
        loop {
            tokio::select! {
                _ = self.supervisor.wait() => return Event::Exited(self.wait_for_exit().await),
                signal = signals.next() => return Event::StopRequested(signal),
                () = self.catcher.wait() => self.report_caught_signals(),
            }
        }
    }

    fn report_caught_signals(&mut self) {
        for signal in self.catcher.take() {
            // `Signals` reports SIGINT and SIGTERM, even if they came before the command started.
            // They must not be reported twice.
            if Signals::includes(signal) {
                self.has_caught_stop = true;
            } else {
                self.channel.send(Message::Received(signal));
            }
        }
    }

    async fn wait_for_exit(&mut self) -> CliResult {
        let status = self.supervisor.wait().await.map_err(CliError::failed)?;
        // If the supervisor was killed, it could not end the command's processes.
        if status.signal().is_some() && self.owns_descendants {
            descendants::end(self.grace, None).await?;
        }
        if self.channel.was_suspended_too_long() {
            return Err(CliError::failed(
                "the lock was lost while the command was suspended, so the command was ended",
            ));
        }
        result_from_status(status.code(), status.signal())
    }
}

/// Prepares to start a supervisor, whose command will read `stdin`.
fn prepare_supervisor(grace: Duration, stdin: BorrowedFd) -> io::Result<(Command, ToSupervisor)> {
    let (channel, supervisor_end) = ToSupervisor::open(stdin)?;
    let mut supervisor = this_program(SUPERVISOR)?;
    supervisor.arg(grace.as_millis().to_string()).stdin(supervisor_end);
    Ok((supervisor, channel))
}

/// Prepares to start this program again, with a hidden command and the id of this process.
fn this_program(hidden_command: &str) -> io::Result<Command> {
    // Unlike its path, this link still works after an upgrade has replaced the file.
    let path =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(path);
    // The name is not `rollkeep`. If `pkill -f rollkeep` signalled both processes, the supervisor
    // would take it for a signal to the whole group, and would not pass it on.
    command.arg0("supervisor").arg(hidden_command).arg(std::process::id().to_string());
    Ok(command)
}

fn result_from_status(code: Option<i32>, signal: Option<i32>) -> CliResult {
    match (code, signal) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(CliError::Status(u8::try_from(code).unwrap_or(u8::MAX))),
        (None, signal) => Err(CliError::Status(status_for_signal(signal.unwrap_or_default()))),
    }
}

fn cannot_start(cause: io::Error) -> CliError {
    CliError::failed(format!("cannot start a process: {cause}"))
}
