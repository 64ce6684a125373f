//! Ctrl-C and SIGTERM.
//!
//! Other signals keep their usual effect, except while `lock` or `register` runs a command.

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::error::{Failure, Outcome};

/// From the moment that this exists, the two signals no longer end the process.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    pub fn catch() -> Outcome<Self> {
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

    /// Does the work, or drops it when a signal comes first.
    pub async fn unless_stopped<T, E: Into<Failure>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Outcome<T> {
        tokio::select! {
            biased;
            signal = self.next() => Err(Failure::Stopped(signal.as_raw())),
            result = work => result.map_err(Into::into),
        }
    }
}

fn catch(kind: SignalKind) -> Outcome<unix::Signal> {
    unix::signal(kind).map_err(|cause| Failure::broken(format!("cannot catch signals: {cause}")))
}
