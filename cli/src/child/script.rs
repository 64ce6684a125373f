//! A shell line that `rollkeep` runs again and again: a health check, or the command of a watch.

use std::{
    ffi::OsString,
    io,
    os::{fd::AsFd, unix::process::CommandExt},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{io::AsyncWriteExt, net::unix::pipe};

use super::{channel::ToSupervisor, prepare_supervisor};

/// The time between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// Each run has a supervisor, so it is ended with all its processes even if `rollkeep` is killed.
/// `rollkeep` passes no signals on to it.
pub struct Script {
    line: OsString,
    variable: (&'static str, String),
    is_check: bool,
    running: Option<(tokio::process::Child, ToSupervisor)>,
}

/// Why a run did not succeed. It is shown as the end of a sentence about the script.
pub enum Failure {
    Ended(ExitStatus),
    NotStarted(io::Error),
}

impl Script {
    /// A script that does some work. It may print, and may leave a daemon running.
    pub fn action(line: OsString, variable: (&'static str, String)) -> Self {
        Self { line, variable, is_check: false, running: None }
    }

    /// A script of which only the exit status counts. Its standard output is discarded, and the
    /// processes that it leaves behind are ended.
    pub fn check(line: OsString, variable: (&'static str, String)) -> Self {
        Self { is_check: true, ..Self::action(line, variable) }
    }

    /// Runs the line once, with this standard input, which it need not read.
    ///
    /// If the call is dropped, the run goes on until [`end`](Self::end) or the next call.
    pub async fn run(&mut self, input: &[u8]) -> Result<(), Failure> {
        self.end().await;
        let (running, mut stdin) = self.start().map_err(Failure::NotStarted)?;
        let (supervisor, _) = self.running.insert(running);
        let feed = async move {
            // The write fails if the script has closed its input.
            let _ = stdin.write_all(input).await;
            drop(stdin);
            std::future::pending().await
        };
        let status = tokio::select! {
            status = supervisor.wait() => status,
            never = feed => never,
        };
        match status.map_err(Failure::NotStarted)? {
            status if status.success() => Ok(()),
            status => Err(Failure::Ended(status)),
        }
    }

    /// Ends a run that is still going on, and waits until its processes are gone. Cancel-safe.
    pub async fn end(&mut self) {
        if let Some((supervisor, channel)) = &mut self.running {
            channel.close();
            let _ = supervisor.wait().await;
        }
        self.running = None;
    }

    fn start(&self) -> io::Result<((tokio::process::Child, ToSupervisor), pipe::Sender)> {
        let (writer, reader) = pipe::pipe()?;
        let (mut supervisor, channel) =
            prepare_supervisor(GRACE_PERIOD, reader.into_blocking_fd()?.as_fd())?;
        if self.is_check {
            // Ctrl-C must not reach a check, or stopping would look like a failed check.
            supervisor.arg("--no-daemons").stdout(Stdio::null()).process_group(0);
        }
        let (name, value) = &self.variable;
        supervisor.args(["--", "/bin/sh", "-c"]).arg(&self.line).env(name, value);
        Ok(((tokio::process::Command::from(supervisor).spawn()?, channel), writer))
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ended(status) => match status.code() {
                Some(code) => write!(f, "failed with status {code}"),
                None => f.write_str("was killed"),
            },
            Self::NotStarted(cause) => write!(f, "could not be run: {cause}"),
        }
    }
}
