//! A test's hold on a child process: a gateway or a client.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use rollkeep_test_servers::until;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::site::Site;

/// A running program, killed when the value is dropped.
pub struct Process {
    name: String,
    command: Command,
    child: Child,
    log: PathBuf,
}

/// The binary under test, which no variable of the caller's configures.
pub fn rollkeep(site: &Site) -> Command {
    let mut command = site.sandbox.command(env!("CARGO_BIN_EXE_rollkeep"));
    command.env_clear();
    command
}

impl Process {
    /// Both outputs go to a log of this name.
    pub fn start(site: &Site, name: impl Into<String>, mut command: Command) -> Result<Self> {
        let name = name.into();
        let log = site.new_log(&name)?;
        let file = File::options().append(true).open(&log)?;
        let child = command.stdin(Stdio::piped()).stdout(file.try_clone()?).stderr(file).spawn()?;
        Ok(Self { name, command, child, log })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole lines that it has printed so far, in all its runs.
    pub fn lines(&self) -> Result<Vec<String>> {
        let text = fs::read_to_string(&self.log)?;
        let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        Ok(whole.map(str::to_owned).collect())
    }

    pub fn type_in(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_mut().context("its input is closed")?, "{line}")?)
    }

    pub fn check_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("{} ended with {status}", self.name),
            None => Ok(()),
        }
    }

    /// Closes its input, and checks that it then ends with success.
    pub async fn finish(&mut self) -> Result<()> {
        self.child.stdin.take();
        let what = format!("the end of {}", self.name);
        until(&what, async || Ok(self.child.try_wait()?.is_some())).await?;
        let status = self.child.wait()?;
        ensure!(status.success(), "{} ended with {status}", self.name);
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL)?;
        Ok(self.child.wait().map(drop)?)
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub async fn freeze(&mut self) -> Result<()> {
        self.signal(Signal::STOP)?;
        let pid = Pid::from_child(&self.child);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        until("the freeze", async || Ok(waitid(WaitId::Pid(pid), options)?.is_some())).await
    }

    /// Runs the same command again, after the process has ended.
    pub fn start_again(&mut self) -> Result<()> {
        ensure!(self.child.try_wait()?.is_some(), "{} still runs", self.name);
        self.child = self.command.spawn()?;
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
