//! The process between `rollkeep` and the user's command.

use std::{
    ffi::OsString,
    time::{Duration, Instant},
};

use clap::Args;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpgid, getpgrp, kill_process, wait};

use super::{
    LAUNCHER, cannot_start,
    catcher::{STOPPING, SignalCatcher},
    channel::{Message, ToParent},
    descendants, mask,
    relay::{Receiver, Relay},
    result_from_status,
    suspension::Suspension,
    this_program,
    witness::Witness,
};
use crate::error::{CliError, CliResult};

/// The command's parent. It passes signals on, and ends the command when `rollkeep` says so or is
/// gone. It runs on one thread, so a signal's handler has run before the supervisor sees its
/// effects.
#[derive(Args)]
pub struct Supervisor {
    parent: u32,
    /// The time between SIGTERM and SIGKILL.
    grace_milliseconds: u64,
    /// How long the command may be suspended, if it runs under a lock.
    suspension_milliseconds: Option<u64>,
    /// Ends the processes that the command leaves behind, even if it ends by itself.
    #[arg(long)]
    no_daemons: bool,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

enum EndReason {
    CommandEnded(WaitStatus),
    ChannelClosed,
    SuspendedTooLong,
}

impl Supervisor {
    pub async fn run(self) -> CliResult {
        mask::block_uncaught();
        let mut running = self.launch().map_err(cannot_start)?;
        let reason = running.supervise().await;
        running.witness.kill();
        let grace = Duration::from_millis(self.grace_milliseconds);
        let result = match reason {
            Ok(EndReason::CommandEnded(status)) => {
                running.suspension.resume();
                // A command that ends by itself may have started a daemon on purpose.
                let was_stopped = status.signaled()
                    || running.was_signalled
                    || mask::has_blocked_a_fatal_signal();
                if was_stopped || (self.no_daemons && descendants::exist()) {
                    descendants::end(grace, running.group_got_sigterm.then(getpgrp)).await?;
                }
                result_from_status(status.exit_status(), status.terminating_signal())
            }
            Ok(EndReason::SuspendedTooLong) => {
                descendants::kill().await?;
                running.parent.report_suspended_too_long().await;
                Err(CliError::Signalled(Signal::KILL.as_raw()))
            }
            other => {
                descendants::end(grace, None).await?;
                other.and(Err(CliError::Signalled(Signal::TERM.as_raw())))
            }
        };
        running.reap();
        result
    }

    fn launch(&self) -> std::io::Result<RunningCommand> {
        descendants::adopt_orphans()?;
        let (parent, stdin) = ToParent::accept()?;
        let witness = Witness::start();
        let mut launcher = this_program(LAUNCHER)?;
        launcher.arg("--").args(&self.command).stdin(stdin);
        let (catcher, launched) = SignalCatcher::around_spawn(|| launcher.spawn())?;
        let command = Pid::from_child(&launched);
        let limit = self.suspension_milliseconds.map(Duration::from_millis);
        let mut running = RunningCommand {
            command,
            parent,
            catcher,
            relay: Relay::default(),
            witness,
            suspension: Suspension::new(self.parent, command, limit),
            was_signalled: false,
            group_got_sigterm: false,
            held: None,
        };
        // These may have been sent to the group before the launcher was in it.
        for signal in running.catcher.take() {
            running.record(signal, Receiver::Supervisor);
            running.send(signal);
        }
        Ok(running)
    }
}

/// The running command.
struct RunningCommand {
    command: Pid,
    parent: ToParent,
    catcher: SignalCatcher,
    relay: Relay,
    witness: Witness,
    suspension: Suspension,
    /// Whether a signal has come that the command may have caught in order to exit.
    was_signalled: bool,
    group_got_sigterm: bool,
    /// The signals to pass on later, between a [`Message::Hold`] and its release.
    held: Option<Vec<Signal>>,
}

impl RunningCommand {
    async fn supervise(&mut self) -> CliResult<EndReason> {
        loop {
            self.record_own_signals();
            let now = Instant::now();
            match self.reap() {
                Some(status) if status.stopped() => self.suspension.command_stopped(now),
                Some(status) if status.continued() => self.suspension.command_continued(),
                Some(status) => {
                    self.record_own_signals();
                    return Ok(EndReason::CommandEnded(status));
                }
                None => {}
            }
            self.suspension.advance(now)?;
            if self.suspension.is_too_long(now) {
                return Ok(EndReason::SuspendedTooLong);
            }
            self.pass_on_due_signals(now);

            let deadline =
                [self.relay.deadline(), self.witness.deadline(), self.suspension.deadline()]
                    .into_iter()
                    .flatten()
                    .min();
            tokio::select! {
                biased;
                message = self.parent.next() => match message {
                    Some(Message::Received(signal)) => self.record(signal, Receiver::Parent),
                    Some(Message::Hold) => self.held = Some(Vec::new()),
                    Some(Message::Release) => {
                        self.held.take().into_iter().flatten().for_each(|it| self.send(it));
                    }
                    None => return Ok(EndReason::ChannelClosed),
                },
                () = self.catcher.wait() => {}
                () = tokio::time::sleep_until(deadline.unwrap_or(now).into()), if deadline.is_some() => {}
            }
            if self.suspension.is_suspended() {
                self.relay.restart_wait_for_parent(Instant::now());
            }
        }
    }

    fn record_own_signals(&mut self) {
        self.catcher.take().for_each(|signal| self.record(signal, Receiver::Supervisor));
    }

    fn record(&mut self, signal: Signal, receiver: Receiver) {
        self.was_signalled |= self.catcher.would_end_child(signal);
        self.group_got_sigterm |= (signal, receiver) == (Signal::TERM, Receiver::Supervisor);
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
                let reached_group = self.relay.record(signal, receiver, Instant::now());
                // Some commands, such as `timeout`, move to a process group of their own.
                if reached_group && getpgid(Some(self.command)) != Ok(getpgrp()) {
                    self.send(signal);
                } else if reached_group
                    && signal == Signal::TERM
                    && self.catcher.would_end_child(signal)
                {
                    self.witness.expect_sigterm(Instant::now());
                }
            }
        }
    }

    fn pass_on_due_signals(&mut self, now: Instant) {
        if self.witness.missed_sigterm(now) {
            self.group_got_sigterm = false;
            self.send(Signal::TERM);
        }
        for (signal, receiver) in self.relay.take_due(now) {
            if receiver == Receiver::Supervisor {
                self.group_got_sigterm &= signal != Signal::TERM;
                // `rollkeep` may have been stopped and continued before it handled the same signal.
                if STOPPING.contains(&signal) {
                    continue;
                }
            }
            self.send(signal);
        }
    }

    fn send(&mut self, signal: Signal) {
        match &mut self.held {
            Some(held) => held.push(signal),
            None => _ = kill_process(self.command, signal),
        }
    }

    /// Collects every child that has ended, adopted ones too. Returns the command's last change.
    fn reap(&mut self) -> Option<WaitStatus> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let mut last = None;
        while let Ok(Some((pid, status))) = wait(options) {
            self.witness.note(pid, status);
            if pid == self.command {
                last = Some(status);
            }
        }
        last
    }
}
