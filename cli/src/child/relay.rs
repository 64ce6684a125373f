//! Tells a signal that was sent to the whole process group from one that must be passed on.
//!
//! The system does not say which it was. But the keeper is in the group too, so a signal that both
//! `rollkeep` and the keeper received has also reached the command.

use std::time::{Duration, Instant};

use rustix::process::Signal;

/// How long `rollkeep`'s signal waits for the keeper's. A service manager signals a service's
/// processes one after the other, the main one first.
const WAIT_FOR_KEEPER: Duration = Duration::from_millis(100);
/// How long the keeper's signal waits for `rollkeep`'s, whose report may be slow on a busy machine.
const WAIT_FOR_PARENT: Duration = Duration::from_secs(2);
/// Further signals are dropped, as the system drops one that is already pending.
const MOST_WAITING: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Receiver {
    Parent,
    Keeper,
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
    /// Notes a signal. Returns true if the other process has received it too.
    pub fn note(&mut self, signal: Signal, receiver: Receiver, now: Instant) -> bool {
        let other =
            self.waiting.iter().position(|it| it.signal == signal && it.receiver != receiver);
        if let Some(index) = other {
            self.waiting.remove(index);
        } else if self.waiting.len() < MOST_WAITING {
            let wait = match receiver {
                Receiver::Parent => WAIT_FOR_KEEPER,
                Receiver::Keeper => WAIT_FOR_PARENT,
            };
            self.waiting.push(Waiting { signal, receiver, due: now + wait });
        }
        other.is_some()
    }

    /// Starts the wait for `rollkeep` again, because it is stopped and cannot report.
    pub fn excuse_parent(&mut self, now: Instant) {
        let own = self.waiting.iter_mut().filter(|it| it.receiver == Receiver::Keeper);
        own.for_each(|it| it.due = now + WAIT_FOR_PARENT);
    }

    /// When [`take_due`](Self::take_due) next has something.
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
        for (first, second) in [(Parent, Keeper), (Keeper, Parent)] {
            let (mut relay, now) = (Relay::default(), Instant::now());
            assert!(!relay.note(Signal::TERM, first, now));
            assert_eq!(relay.take_due(now), []);
            assert!(relay.note(Signal::TERM, second, now));
            assert_eq!(relay.take_due(now + WAIT_FOR_PARENT), []);
        }
    }

    #[test]
    fn each_signal_that_one_received_is_passed_on_once() {
        let (mut relay, now) = (Relay::default(), Instant::now());
        let signals = [(Signal::HUP, Keeper), (Signal::TERM, Parent), (Signal::TERM, Parent)];
        assert!(signals.iter().all(|(signal, receiver)| !relay.note(*signal, *receiver, now)));
        assert_eq!(relay.take_due(now + WAIT_FOR_KEEPER), signals[1..]);
        assert_eq!(relay.take_due(now + WAIT_FOR_PARENT), signals[..1]);
        assert_eq!(relay.deadline(), None);
    }

    #[test]
    fn a_stopped_parent_may_report_late() {
        let (mut relay, now) = (Relay::default(), Instant::now());
        let later = now + WAIT_FOR_PARENT * 10;
        relay.note(Signal::TERM, Keeper, now);
        relay.excuse_parent(later);
        assert_eq!(relay.take_due(later), []);
        assert!(relay.note(Signal::TERM, Parent, later));
    }
}
