//! A `rollkeep serve` on free loopback ports.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::shell::{Job, Shell, eventually};

pub const SERVE: &str = "rollkeep serve --listen 127.0.0.1:0";

pub struct RunningGateway {
    pub job: Job,
    pub address: String,
    metrics_address: String,
}

impl RunningGateway {
    /// Starts a gateway on the shell's store, and waits until it serves.
    pub fn serving(shell: &Shell, options: &str) -> Result<Self> {
        let gateway = Self::start(shell, options)?;
        gateway.waits_for("/ready", "200 OK")?;
        Ok(gateway)
    }

    /// Starts a gateway, and waits until it listens.
    pub fn start(shell: &Shell, options: &str) -> Result<Self> {
        let job = shell.start(&format!("{SERVE} --metrics-listen 127.0.0.1:0 {options}"))?;
        let (address, metrics_address) =
            (logged_address(&job, "listening on ")?, logged_address(&job, "http://")?);
        Ok(Self { job, address, metrics_address })
    }

    pub fn url(&self) -> String {
        format!("zookeeper://{}", self.address)
    }

    /// The whole response of the metrics port, with its status line.
    pub fn http_get(&self, path: &str) -> Result<String> {
        exchange(&self.metrics_address, &format!("GET {path} HTTP/1.0\r\n\r\n"))
    }

    pub fn four_letter_word(&self, word: &str) -> Result<String> {
        exchange(&self.address, word)
    }

    /// Waits until the response for this path has this text.
    pub fn waits_for(&self, path: &str, text: &str) -> Result<()> {
        eventually(text, || Ok(self.http_get(path)?.contains(text)))
            .with_context(|| self.job.stderr())
    }

    /// Checks that it ends well after this signal, and returns its log.
    pub fn stop(mut self, signal: Signal) -> Result<String> {
        self.job.signal(signal)?;
        self.job.ends_with(0)?;
        Ok(self.job.stderr())
    }
}

/// Waits for the log line that has an address after this text.
pub fn logged_address(job: &Job, before: &str) -> Result<String> {
    let find = || {
        let log = job.stderr();
        let (line, _) = log.split_once(before)?.1.split_once('\n')?;
        line.split([' ', '/']).next().map(str::to_owned)
    };
    eventually(before, || Ok(find().is_some())).with_context(|| job.stderr())?;
    find().context("no address")
}

fn exchange(address: &str, request: &str) -> Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut response)?;
    Ok(response)
}
