//! Ctrl-C and SIGTERM.
//!
//! Other signals keep their usual effect, except while `rollkeep` runs a user's command, as `lock`
//! does.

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

    /// Runs `work` that should be finished even after one signal, so only a second one cancels it.
    /// Also returns whether a signal came.
    pub async fn unless_signalled_twice<T, E: Into<CliError>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> (bool, CliResult<T>) {
        let mut work = std::pin::pin!(work);
        match self.unless_signalled(&mut work).await {
            Err(CliError::Signalled(_)) => (true, self.unless_signalled(work).await),
            result => (false, result),
        }
    }
}

fn catch(kind: SignalKind) -> CliResult<unix::Signal> {
    unix::signal(kind).map_err(|cause| CliError::failed(format!("cannot catch signals: {cause}")))
}
