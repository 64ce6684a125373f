use std::{
    ffi::OsString,
    time::{Duration, Instant},
};

use clap::Args;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpgid, getpgrp, kill_process, wait};

use super::{
    LAUNCHER, cannot_start,
    catcher::{Catcher, STOPPING},
    channel::ToParent,
    descendants, mask, pass_on,
    relay::{Receiver, Relay},
    suspension::Suspension,
    this_program,
};
use crate::error::{Failure, Outcome};

/// The command's parent. It passes signals on, and ends the command when `rollkeep` says so or is
/// gone. It runs on one thread, so a signal's handler has run before the keeper sees its effects.
#[derive(Args)]
pub struct Keeper {
    parent: u32,
    /// From SIGTERM to SIGKILL.
    grace_milliseconds: u64,
    /// How long the command may be suspended, if it runs under a lock.
    suspension_milliseconds: Option<u64>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

enum Ending {
    CommandEnded(WaitStatus),
    ChannelClosed,
    SuspendedTooLong,
}

impl Keeper {
    pub async fn run(self) -> Outcome {
        mask::block_uncaught();
        let mut job = self.launch().map_err(cannot_start)?;
        let ending = job.follow().await;
        let grace = Duration::from_millis(self.grace_milliseconds);
        let outcome = match ending {
            Ok(Ending::CommandEnded(status)) => {
                job.suspension.resume();
                // A command that ends by itself may have started a daemon on purpose.
                if status.signaled() || job.was_signalled {
                    descendants::end(grace, job.group_got_sigterm.then(getpgrp)).await?;
                }
                pass_on(status.exit_status(), status.terminating_signal())
            }
            Ok(Ending::SuspendedTooLong) => {
                descendants::kill().await?;
                job.parent.report_suspended_too_long().await;
                Err(Failure::Stopped(Signal::KILL.as_raw()))
            }
            other => {
                descendants::end(grace, None).await?;
                other.and(Err(Failure::Stopped(Signal::TERM.as_raw())))
            }
        };
        reap(job.command);
        outcome
    }

    fn launch(&self) -> std::io::Result<Job> {
        descendants::adopt_orphans()?;
        let (parent, stdin) = ToParent::accept()?;
        let mut launcher = this_program(LAUNCHER)?;
        launcher.arg("--").args(&self.command).stdin(stdin);
        let (catcher, launched) = Catcher::around_spawn(|| launcher.spawn())?;
        let command = Pid::from_child(&launched);
        let limit = self.suspension_milliseconds.map(Duration::from_millis);
        let mut job = Job {
            command,
            parent,
            catcher,
            relay: Relay::default(),
            suspension: Suspension::new(self.parent, command, limit),
            was_signalled: false,
            group_got_sigterm: false,
        };
        // These may have been sent to the group before the launcher was in it.
        for signal in job.catcher.take() {
            job.note(signal, Receiver::Keeper);
            job.send(signal);
        }
        Ok(job)
    }
}

/// The running command.
struct Job {
    command: Pid,
    parent: ToParent,
    catcher: Catcher,
    relay: Relay,
    suspension: Suspension,
    /// Whether a signal has come that the command may have caught in order to exit.
    was_signalled: bool,
    group_got_sigterm: bool,
}

impl Job {
    async fn follow(&mut self) -> Outcome<Ending> {
        loop {
            self.note_own_signals();
            let now = Instant::now();
            match reap(self.command) {
                Some(status) if status.stopped() => self.suspension.command_stopped(now),
                Some(status) if status.continued() => self.suspension.command_continued(),
                Some(status) => {
                    self.note_own_signals();
                    return Ok(Ending::CommandEnded(status));
                }
                None => {}
            }
            self.suspension.advance(now)?;
            if self.suspension.is_too_long(now) {
                return Ok(Ending::SuspendedTooLong);
            }
            self.pass_on_due_signals(now);

            let deadline =
                self.relay.deadline().into_iter().chain(self.suspension.deadline()).min();
            tokio::select! {
                biased;
                report = self.parent.next() => match report {
                    Some(signal) => self.note(signal, Receiver::Parent),
                    None => return Ok(Ending::ChannelClosed),
                },
                () = self.catcher.wait() => {}
                () = tokio::time::sleep_until(deadline.unwrap_or(now).into()), if deadline.is_some() => {}
            }
            if self.suspension.is_suspended() {
                self.relay.excuse_parent(Instant::now());
            }
        }
    }

    fn note_own_signals(&mut self) {
        self.catcher.take().for_each(|signal| self.note(signal, Receiver::Keeper));
    }

    fn note(&mut self, signal: Signal, receiver: Receiver) {
        self.was_signalled |= self.catcher.would_end_child(signal);
        self.group_got_sigterm |= (signal, receiver) == (Signal::TERM, Receiver::Keeper);
        if STOPPING.contains(&signal) {
            self.suspension.request();
        }
        match signal {
            Signal::CHILD => {}
            // Once `rollkeep` runs again, so must the command. A second SIGCONT does no harm.
            Signal::CONT if receiver == Receiver::Parent && self.suspension.is_suspended() => {
                self.send(signal);
            }
            Signal::CONT => {}
            _ => {
                let reached_group = self.relay.note(signal, receiver, Instant::now());
                // Some commands, such as `timeout`, move to a process group of their own.
                if reached_group && getpgid(Some(self.command)) != Ok(getpgrp()) {
                    self.send(signal);
                }
            }
        }
    }

    fn pass_on_due_signals(&mut self, now: Instant) {
        for (signal, receiver) in self.relay.take_due(now) {
            if receiver == Receiver::Keeper {
                self.group_got_sigterm &= signal != Signal::TERM;
                // `rollkeep` may have been stopped and continued before it saw its own copy.
                if STOPPING.contains(&signal) {
                    continue;
                }
            }
            self.send(signal);
        }
    }

    fn send(&self, signal: Signal) {
        let _ = kill_process(self.command, signal);
    }
}

/// Collects every child that has ended, adopted ones too, and returns the last change of `command`.
fn reap(command: Pid) -> Option<WaitStatus> {
    let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
    let changes = std::iter::from_fn(|| wait(options).ok().flatten());
    changes.filter(|(pid, _)| *pid == command).last().map(|(_, status)| status)
}
