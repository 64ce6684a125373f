//! Catches the signals that are meant for the command.

use std::{io, os::unix::net};

use rustix::process::Signal;
use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::SignalOnly};
use tokio::{io::AsyncReadExt, net::UnixStream};

/// These end a process that does not catch them.
const TERMINATING: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];
/// These stop a process that does not catch them.
pub const STOPPING: [Signal; 3] = [Signal::TSTP, Signal::TTIN, Signal::TTOU];

/// Every signal that is caught. All but SIGCHLD are passed on.
pub fn caught() -> impl Iterator<Item = Signal> {
    TERMINATING.into_iter().chain(STOPPING).chain([Signal::CONT, Signal::WINCH, Signal::CHILD])
}

pub struct SignalCatcher {
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    /// The signals that the child was started to ignore, as `nohup` does with SIGHUP.
    ignored: Vec<Signal>,
}

impl SignalCatcher {
    /// Starts to catch signals, and spawns a child that ignores those that this process ignored.
    ///
    /// A child inherits "ignore" but not a handler, so the ignored signals get their handlers only
    /// after the spawn. They are caught too, because the command may install a handler for them.
    pub fn around_spawn<T>(spawn: impl FnOnce() -> io::Result<T>) -> io::Result<(Self, T)> {
        let (read, write) = net::UnixStream::pair()?;
        read.set_nonblocking(true)?;
        let ignored = ignored();
        let first = caught().filter(|signal| !ignored.contains(signal)).map(Signal::as_raw);
        let delivery =
            SignalDelivery::with_pipe(UnixStream::from_std(read)?, write, SignalOnly, first)?;
        let child = spawn()?;
        ignored.iter().try_for_each(|signal| delivery.handle().add_signal(signal.as_raw()))?;
        Ok((Self { delivery, ignored }, child))
    }

    /// Waits until [`take`](Self::take) may have something new. Cancel-safe.
    pub async fn wait(&mut self) {
        let _ = self.delivery.get_read_mut().read(&mut [0; 64]).await;
    }

    /// The signals that have arrived since the last call.
    pub fn take(&mut self) -> impl Iterator<Item = Signal> + use<> {
        self.delivery.pending().filter_map(Signal::from_named_raw)
    }

    /// Whether this signal ends the child, unless the child catches it.
    pub fn would_end_child(&self, signal: Signal) -> bool {
        TERMINATING.contains(&signal) && !self.ignored.contains(&signal)
    }
}

/// The signals that this process ignores. Without Linux's `/proc`, SIGHUP is assumed to be one.
fn ignored() -> Vec<Signal> {
    let Some(numbers) = super::proc_status::signals_in("SigIgn") else { return vec![Signal::HUP] };
    // While SIGCHLD is ignored, the system discards the exit status of a child.
    let inheritable = caught().filter(|signal| *signal != Signal::CHILD);
    inheritable.filter(|signal| numbers.contains(&signal.as_raw())).collect()
}
