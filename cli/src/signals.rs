//! Ctrl-C and SIGTERM.
//!
//! Other signals keep their usual effect, except while `lock` or `register` runs a command.

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::error::{CliError, CliResult};

/// Receives SIGINT and SIGTERM. Once one of these has been created, they no longer end the process.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    pub fn catch() -> CliResult<Self> {
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
        })
    }

    /// Whether this is one of the two signals.
    pub fn includes(signal: Signal) -> bool {
        [Signal::INT, Signal::TERM].contains(&signal)
    }

    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        }
    }

    /// Runs `work`, and cancels it if a signal arrives first.
    pub async fn unless_signalled<T, E: Into<CliError>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> CliResult<T> {
        tokio::select! {
            biased;
            signal = self.next() => Err(CliError::Signalled(signal.as_raw())),
            result = work => result.map_err(Into::into),
        }
    }
}

fn catch(kind: SignalKind) -> CliResult<unix::Signal> {
    unix::signal(kind).map_err(|cause| CliError::failed(format!("cannot catch signals: {cause}")))
}
