//! Decides whether a signal was sent to the whole process group, or must be passed on.
//!
//! The system does not say which it was. But the supervisor is in the group too, so a signal that
//! both `rollkeep` and the supervisor received has also reached the command.

use std::time::{Duration, Instant};

use rustix::process::Signal;

/// After `rollkeep` receives a signal, how long to wait for the supervisor to receive it too. A
/// service manager signals a service's processes one after the other, the main one first.
pub const WAIT_FOR_SUPERVISOR: Duration = Duration::from_millis(100);
/// After the supervisor receives a signal, how long to wait for `rollkeep` to report it too. The
/// report may be slow on a busy machine.
const WAIT_FOR_PARENT: Duration = Duration::from_secs(2);
/// Further signals are dropped, as the system drops one that is already pending.
const MAX_WAITING: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Receiver {
    Parent,
    Supervisor,
}

#[derive(Default)]
pub struct Relay {
    /// The signals that only one of the two has received so far, the oldest first.
    waiting: Vec<Waiting>,
}

struct Waiting {
    signal: Signal,
    receiver: Receiver,
    due: Instant,
}

impl Relay {
    /// Records a signal. Returns true if the other process has received it too.
    pub fn record(&mut self, signal: Signal, receiver: Receiver, now: Instant) -> bool {
        let other =
            self.waiting.iter().position(|it| it.signal == signal && it.receiver != receiver);
        if let Some(index) = other {
            self.waiting.remove(index);
        } else if self.waiting.len() < MAX_WAITING {
            let wait = match receiver {
                Receiver::Parent => WAIT_FOR_SUPERVISOR,
                Receiver::Supervisor => WAIT_FOR_PARENT,
            };
            self.waiting.push(Waiting { signal, receiver, due: now + wait });
        }
        other.is_some()
    }

    /// Starts the wait for `rollkeep` again, because it is stopped and cannot report.
    pub fn restart_wait_for_parent(&mut self, now: Instant) {
        let own = self.waiting.iter_mut().filter(|it| it.receiver == Receiver::Supervisor);
        own.for_each(|it| it.due = now + WAIT_FOR_PARENT);
    }

    /// When [`take_due`](Self::take_due) will next return a signal.
    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.iter().map(|it| it.due).min()
    }

    /// The signals that turned out to be sent to one process alone.
    pub fn take_due(&mut self, now: Instant) -> Vec<(Signal, Receiver)> {
        self.waiting.extract_if(.., |it| it.due <= now).map(|it| (it.signal, it.receiver)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Receiver::*, *};

    #[test]
    fn a_signal_that_both_received_is_not_passed_on() {
        for (first, second) in [(Parent, Supervisor), (Supervisor, Parent)] {
            let (mut relay, now) = (Relay::default(), Instant::now());
            assert!(!relay.record(Signal::TERM, first, now));
            assert_eq!(relay.take_due(now), []);
            assert!(relay.record(Signal::TERM, second, now));
            assert_eq!(relay.take_due(now + WAIT_FOR_PARENT), []);
        }
    }

    #[test]
    fn each_signal_that_one_received_is_passed_on_once() {
        let (mut relay, now) = (Relay::default(), Instant::now());
        let signals = [(Signal::HUP, Supervisor), (Signal::TERM, Parent), (Signal::TERM, Parent)];
        assert!(signals.iter().all(|(signal, receiver)| !relay.record(*signal, *receiver, now)));
        assert_eq!(relay.take_due(now + WAIT_FOR_SUPERVISOR), signals[1..]);
        assert_eq!(relay.take_due(now + WAIT_FOR_PARENT), signals[..1]);
        assert_eq!(relay.deadline(), None);
    }

    #[test]
    fn a_stopped_parent_may_report_late() {
        let (mut relay, now) = (Relay::default(), Instant::now());
        let later = now + WAIT_FOR_PARENT * 10;
        relay.record(Signal::TERM, Supervisor, now);
        relay.restart_wait_for_parent(later);
        assert_eq!(relay.take_due(later), []);
        assert!(relay.record(Signal::TERM, Parent, later));
    }
}
