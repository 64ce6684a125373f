//! Checks that a SIGTERM which both `rollkeep` processes received really went to the whole group.
//!
//! `kill $(pidof rollkeep)` signals exactly those two, because they run the same program. So the
//! supervisor keeps a process of another program in the group, and looks whether it got SIGTERM too.

use std::{
    process::{ChildStdin, Command, Stdio},
    time::Instant,
};

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, waitpid};

use super::relay::WAIT_FOR_SUPERVISOR;

pub struct Witness {
    /// A `cat` that waits for input, and so ends with the supervisor. `None` if it cannot run.
    process: Option<(Pid, ChildStdin)>,
    got_sigterm: bool,
    check_at: Option<Instant>,
}

impl Witness {
    pub fn start() -> Self {
        Self { process: spawn(), got_sigterm: false, check_at: None }
    }

    /// Takes note of a child's change of state. A witness that a signal has ended is replaced.
    pub fn note(&mut self, pid: Pid, status: WaitStatus) {
        let has_ended = status.exited() || status.signaled();
        if has_ended && self.process.take_if(|(own, _)| *own == pid).is_some() {
            self.got_sigterm |= status.terminating_signal() == Some(Signal::TERM.as_raw());
            self.process = status.signaled().then(spawn).flatten();
        }
    }

    /// Schedules a check. It waits a little, since a service manager signals one process at a time.
    pub fn expect_sigterm(&mut self, now: Instant) {
        self.check_at.get_or_insert(now + WAIT_FOR_SUPERVISOR);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.check_at
    }

    /// Whether a check is due, and shows that the expected SIGTERM has not come.
    pub fn missed_sigterm(&mut self, now: Instant) -> bool {
        if self.check_at.take_if(|due| *due <= now).is_none() {
            return false;
        }
        // A process that got SIGTERM before this SIGKILL ends with SIGTERM, however late it runs.
        let Some(status) = self.kill() else { return false };
        self.process = spawn();
        let got_it_now = status.terminating_signal() == Some(Signal::TERM.as_raw());
        !(std::mem::take(&mut self.got_sigterm) || got_it_now)
    }

    /// Ends the witness, and returns how it ended.
    pub fn kill(&mut self) -> Option<WaitStatus> {
        let (pid, _input) = self.process.take()?;
        kill_process(pid, Signal::KILL).ok()?;
        waitpid(Some(pid), WaitOptions::empty()).ok()?.map(|(_, status)| status)
    }
}

fn spawn() -> Option<(Pid, ChildStdin)> {
    let mut cat = Command::new("cat");
    let mut child =
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
    Some((Pid::from_child(&child), child.stdin.take()?))
}
