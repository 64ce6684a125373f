//! Runs etcd's own command on a test server.

use std::process::Command;

use anyhow::Result;

use crate::{Kind, Server};

impl Server {
    /// Runs `etcdctl` with these words, and returns what it prints.
    pub fn etcdctl(&self, words: &str) -> Result<String> {
        Ok(self.setup().sandbox().run(&mut self.etcdctl_command(words)?)?.trim().to_owned())
    }

    /// The command that runs `etcdctl` on this server with these words.
    pub fn etcdctl_command(&self, words: &str) -> Result<Command> {
        let mut command = self.setup().sandbox().command(Kind::Etcd.program("etcdctl")?);
        command.args(["--dial-timeout=30s", "--command-timeout=30s"]);
        command.arg(format!("--endpoints={}", self.setup().address())).args(words.split(' '));
        Ok(command)
    }
}
