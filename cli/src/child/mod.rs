//! Runs the user's command so that it can be ended, with all that it started.
//!
//! ```text
//! rollkeep ── keeper ── launcher, which becomes the command ── its children
//! ```
//!
//! The [`Keeper`] is this program again. It is still there after a `kill -9` of `rollkeep`, and
//! ends the command then. All stay in one process group, so the terminal, Ctrl-C and job control
//! work as if the shell had started the command itself.
//!
//! `rollkeep` tells the keeper over a [`channel`] which signals it has received. The keeper's
//! [`relay`] works out which of them the command has not received too.

mod catcher;
mod channel;
mod descendants;
mod launcher;
mod mask;
mod relay;
mod supervisor;
mod suspension;

use std::{
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::Command,
    time::Duration,
};

use self::{catcher::Catcher, channel::ToKeeper};
pub use self::{launcher::Launcher, supervisor::Keeper};
use crate::{
    error::{Failure, Outcome, status_after},
    signals::Signals,
};

/// Holds what `put --fence` needs.
pub const FENCE_VARIABLE: &str = "ROLLKEEP_FENCE";
pub const TOKEN_VARIABLE: &str = "ROLLKEEP_FENCING_TOKEN";

pub const KEEPER: &str = "internal-keeper";
pub const LAUNCHER: &str = "internal-launcher";
const LONGEST_GRACE: Duration = Duration::from_millis(2500);

/// What `rollkeep` holds while the command runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    /// The command must not run without it.
    Lock,
    /// It is published again after a lost session, so the command may outlast the session.
    Registration,
}

pub struct Child {
    keeper: tokio::process::Child,
    channel: ToKeeper,
    catcher: Catcher,
    grace: Duration,
    /// Whether every process below this one belongs to the command.
    owns_descendants: bool,
}

impl Child {
    pub fn start<const N: usize>(
        command: &[OsString],
        variables: [(&str, String); N],
        holding: Holding,
        session_timeout: Duration,
    ) -> Outcome<Self> {
        // Half of the margin by which the client gives up before the store can.
        let grace = (session_timeout / 8).min(LONGEST_GRACE);
        let start = || {
            // A shell that became this process by `exec` may have left children of its own.
            let owns_descendants = !descendants::exist();
            if owns_descendants {
                descendants::adopt_orphans()?;
            }
            let (channel, keepers_end) = ToKeeper::open()?;
            let mut keeper = this_program(KEEPER)?;
            keeper.arg(grace.as_millis().to_string());
            if holding == Holding::Lock {
                // Heartbeats are at most a third of the timeout apart, so the session lasts longer.
                keeper.arg((session_timeout / 2).as_millis().to_string());
            }
            keeper.arg("--").args(command).envs(variables).stdin(keepers_end);
            let (catcher, keeper) =
                Catcher::around_spawn(|| tokio::process::Command::from(keeper).spawn())?;
            Ok(Self { keeper, channel, catcher, grace, owns_descendants })
        };
        start().map_err(cannot_start)
    }

    /// Passes signals on until the command ends, and gives its exit status. Cancel-safe.
    pub async fn wait(&mut self, signals: &mut Signals) -> Outcome {
        loop {
            tokio::select! {
                _ = self.keeper.wait() => return self.outcome().await,
                signal = signals.next() => self.channel.report(signal),
                () = self.catcher.wait() => {
                    // `signals` reports its two, also those that came before the command started.
                    let others = self.catcher.take().filter(|signal| !Signals::includes(*signal));
                    others.for_each(|signal| self.channel.report(signal));
                }
            }
        }
    }

    /// Ends the command and its children, and waits until they are gone.
    pub async fn end(mut self) {
        self.channel.close();
        let _ = self.outcome().await;
    }

    async fn outcome(&mut self) -> Outcome {
        let status = self.keeper.wait().await.map_err(Failure::broken)?;
        // A keeper that was killed has not ended anything.
        if status.signal().is_some() && self.owns_descendants {
            descendants::end(self.grace, None).await?;
        }
        if self.channel.was_suspended_too_long() {
            return Err(Failure::broken(
                "the lock was lost while the command was suspended, so the command was ended",
            ));
        }
        pass_on(status.code(), status.signal())
    }
}

/// This program again, told its stage and who its parent is.
fn this_program(stage: &str) -> io::Result<Command> {
    // Unlike its path, this link still works after an upgrade has replaced the file.
    let path =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(path);
    // The name is not `rollkeep`. If `pkill -f rollkeep` signalled both processes, the keeper would
    // take it for a signal to the whole group, and would not pass it on.
    command.arg0("supervisor").arg(stage).arg(std::process::id().to_string());
    Ok(command)
}

fn pass_on(code: Option<i32>, signal: Option<i32>) -> Outcome {
    match (code, signal) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(Failure::Status(u8::try_from(code).unwrap_or(u8::MAX))),
        (None, signal) => Err(Failure::Status(status_after(signal.unwrap_or_default()))),
    }
}

fn cannot_start(cause: io::Error) -> Failure {
    Failure::broken(format!("cannot start a process: {cause}"))
}
