//! What each fault does to a message, whatever carries it.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

/// A way in which a link fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fault {
    /// Every connection is closed, and so is each new one.
    Cut,
    /// Everything is lost, and neither end is told. A connection that lost something stays silent
    /// for good, as when a firewall has forgotten it.
    BlackHole,
    /// Everything arrives this much later.
    Delay(Duration),
    /// Requests arrive and replies are lost, which silences their connections for good.
    DropReplies,
    /// Requests wait in the link until [`FaultSwitch::deliver`], even if the link is healed or the client
    /// hangs up meanwhile.
    HoldRequests {
        /// How many requests still pass before the first is held.
        after: usize,
    },
    /// Replies wait until the link is healed, or the next fault decides what becomes of them.
    HoldReplies,
}

/// The controls of one link. Clones control the same link.
#[derive(Debug, Clone, Default)]
pub struct FaultSwitch(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    fault: Option<Fault>,
    cuts: u64,
    deliveries: u64,
    is_holding: bool,
    replies_pass_until: Option<Instant>,
    /// One for each connection on which a request was held.
    late: Vec<LateRequests>,
}

/// What has become of one connection's held requests.
#[derive(Debug, Default)]
struct LateRequests {
    is_delivered: bool,
    /// Whether all that the client sent behind them has been delivered too.
    is_drained: bool,
    is_answered: bool,
    is_closed: bool,
}

impl FaultSwitch {
    /// Starts a fault, in place of any other.
    pub fn set(&self, fault: Fault) {
        self.0.send_modify(|state| {
            state.fault = Some(fault);
            state.cuts += u64::from(fault == Fault::Cut);
        });
    }

    /// Ends the fault. Requests that are held stay held.
    pub fn heal(&self) {
        self.0.send_modify(|state| state.fault = None);
    }

    /// Completes once a request waits for [`deliver`](Self::deliver).
    pub async fn holds_a_request(&self) {
        self.until(|state| state.is_holding).await;
    }

    /// Hands the held requests to the store.
    pub fn deliver(&self) {
        self.0.send_modify(|state| {
            state.deliveries += 1;
            state.is_holding = false;
        });
    }

    /// Hands the held requests to the store, and waits until it has answered them or closed their
    /// connections. Returns on how many connections it answered.
    pub(crate) async fn deliver_and_wait(&self) -> usize {
        self.deliver();
        let is_over = |it: &LateRequests| it.is_closed || it.is_drained && it.is_answered;
        self.until(|state| state.late.iter().all(is_over)).await;
        self.0.borrow().late.iter().filter(|it| it.is_answered).count()
    }

    /// Under [`Fault::HoldReplies`], lets through the replies that entered the link before `until`.
    pub(crate) fn pass_replies(&self, until: Instant) {
        self.0.send_modify(|state| state.replies_pass_until = Some(until));
    }

    pub(super) fn connect(&self) -> Wire {
        let state = self.0.borrow();
        let cuts = (state.fault != Some(Fault::Cut)).then_some(state.cuts);
        Wire { link: self.clone(), cuts, silent: AtomicBool::new(false), late: OnceLock::new() }
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // `self` is a sender, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}

/// What became of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Arrives,
    ArrivesAfterHold,
    Lost,
}

/// One connection over a link.
#[derive(Debug)]
pub(super) struct Wire {
    link: FaultSwitch,
    /// The link's cuts when the connection was made; `None` if it was made during one.
    cuts: Option<u64>,
    silent: AtomicBool,
    /// Its index in [`State::late`], once one of its requests was held.
    late: OnceLock<usize>,
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.note_late(|late| late.is_closed = true);
    }
}

impl Wire {
    /// Runs the connection's work; `None` if the link is cut first.
    pub(super) async fn unless_cut<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.link.until(|state| self.is_cut(state)) => None,
            done = work => Some(done),
        }
    }

    fn is_cut(&self, state: &State) -> bool {
        Some(state.cuts) != self.cuts
    }

    /// Carries a message to the store.
    pub(super) async fn request(&self) -> Fate {
        let mut held_at = None;
        self.link.0.send_if_modified(|state| {
            match &mut state.fault {
                Some(Fault::HoldRequests { .. }) if self.is_silent() => {}
                Some(Fault::HoldRequests { after: 0 }) => {
                    state.is_holding = true;
                    held_at = Some(state.deliveries);
                    self.late.get_or_init(|| {
                        state.late.push(LateRequests::default());
                        state.late.len() - 1
                    });
                }
                Some(Fault::HoldRequests { after }) => *after -= 1,
                _ => {}
            }
            held_at.is_some()
        });
        match held_at {
            Some(deliveries) => {
                self.link.until(|state| state.deliveries > deliveries).await;
                self.note_late(|late| late.is_delivered = true);
                Fate::ArrivesAfterHold
            }
            None => self.carry(&[Fault::BlackHole]).await,
        }
    }

    /// Notes that the client has nothing more to send for now.
    pub(super) fn note_drained(&self) {
        self.note_late(|late| late.is_drained = late.is_delivered);
    }

    /// Notes that the store has answered, whether or not the client still listens.
    pub(super) fn note_answer(&self) {
        self.note_late(|late| late.is_answered = late.is_delivered);
    }

    fn note_late(&self, change: impl FnOnce(&mut LateRequests)) {
        if let Some(&index) = self.late.get() {
            self.link.0.send_modify(|state| change(&mut state.late[index]));
        }
    }

    /// Carries a message to the client.
    pub(super) async fn reply(&self) -> Fate {
        let entered = Some(Instant::now());
        let passes = |state: &State| {
            state.fault != Some(Fault::HoldReplies) || entered < state.replies_pass_until
        };
        self.link.until(passes).await;
        self.carry(&[Fault::BlackHole, Fault::DropReplies]).await
    }

    /// Waits until the link loses nothing more.
    pub(super) async fn passable(&self) {
        let is_lossy = |fault| matches!(fault, Fault::BlackHole | Fault::DropReplies);
        self.link.until(|state| !state.fault.is_some_and(is_lossy)).await;
    }

    fn is_silent(&self) -> bool {
        self.silent.load(Ordering::Relaxed)
    }

    async fn carry(&self, losing: &[Fault]) -> Fate {
        // Another thread may cut the link after `unless_cut` has looked, while the work is polled.
        self.link.until(|state| !self.is_cut(state)).await;
        let fault = self.link.0.borrow().fault;
        match fault {
            Some(Fault::Delay(delay)) => sleep(delay).await,
            Some(fault) if losing.contains(&fault) => self.silent.store(true, Ordering::Relaxed),
            _ => {}
        }
        if self.is_silent() { Fate::Lost } else { Fate::Arrives }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reply_does_not_pass_a_cut_that_is_made_while_it_is_carried() {
        let link = FaultSwitch::default();
        let wire = link.connect();
        let carry_reply = async {
            link.set(Fault::Cut);
            link.heal();
            wire.reply().await
        };
        assert_eq!(wire.unless_cut(carry_reply).await, None);
    }
}
