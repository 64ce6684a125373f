//! Handles Ctrl-Z. The shell waits for `rollkeep` to stop, but a stopped `rollkeep` sends no
//! heartbeats. So the supervisor stops `rollkeep` only after the command has stopped. Under a lock,
//! it first stops all the command's descendants too.

use std::{
    os::unix::process::parent_id,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::descendants;
use crate::error::CliResult;

/// Time for the command's children to restore the terminal and stop by themselves.
const STOP_DELAY: Duration = Duration::from_millis(100);

pub struct Suspension {
    parent: u32,
    command: Pid,
    /// Under a lock, how long `rollkeep` can be stopped without the risk of losing it.
    limit: Option<Duration>,
    /// Whether a signal such as SIGTSTP has come. A SIGSTOP to the command does not stop
    /// `rollkeep`.
    is_requested: bool,
    state: State,
}

enum State {
    Running,
    CommandStopped { since: Instant },
    Suspended { since: Instant, descendants: Vec<Pid> },
}

impl Suspension {
    pub fn new(parent: u32, command: Pid, limit: Option<Duration>) -> Self {
        Self { parent, command, limit, is_requested: false, state: State::Running }
    }

    pub fn request(&mut self) {
        self.is_requested = true;
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.state, State::Suspended { .. })
    }

    pub fn command_stopped(&mut self, now: Instant) {
        // It may have been continued and stopped again since the last report.
        if self.is_suspended() {
            self.resume();
        }
        self.state = State::CommandStopped { since: now };
    }

    pub fn command_continued(&mut self) {
        self.is_requested = false;
        self.resume();
    }

    /// Lets `rollkeep` and the command's descendants run again.
    pub fn resume(&mut self) {
        let before = std::mem::replace(&mut self.state, State::Running);
        if let State::Suspended { descendants, .. } = before {
            self.signal_parent(Signal::CONT);
            for pid in descendants {
                let _ = kill_process(pid, Signal::CONT);
            }
        }
    }

    /// When [`advance`](Self::advance) or [`is_too_long`](Self::is_too_long) should next be called.
    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::CommandStopped { since } if self.is_requested => Some(since + STOP_DELAY),
            State::Suspended { since, .. } => since.checked_add(self.limit?),
            _ => None,
        }
    }

    pub fn advance(&mut self, now: Instant) -> CliResult {
        if !self.is_suspended() && self.is_due(now) {
            // The command is left alone, so that it stays running if it has just been continued.
            let descendants = match self.limit {
                Some(_) => descendants::stop_all_but(self.command)?,
                None => Vec::new(),
            };
            self.signal_parent(Signal::STOP);
            self.state = State::Suspended { since: now, descendants };
        }
        Ok(())
    }

    pub fn is_too_long(&self, now: Instant) -> bool {
        self.is_suspended() && self.is_due(now)
    }

    fn is_due(&self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
    }

    fn signal_parent(&self, signal: Signal) {
        if let Some(parent) = Pid::from_raw(self.parent.cast_signed())
            && parent_id() == self.parent
        {
            let _ = kill_process(parent, signal);
        }
    }
}
