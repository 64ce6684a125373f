//! Estimates when a waiter's turn comes, from how quickly the tickets ahead of it leave.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

const FASTEST_POLL: Duration = Duration::from_millis(1);
/// The slowest poll of the first waiter in a queue. Each place further back adds as much.
const SLOWEST_POLL_PER_PLACE: Duration = Duration::from_millis(50);
/// About the least time that a hand-off takes when waiters poll.
const SHORTEST_HAND_OFF: Duration = Duration::from_millis(2);
/// A queue that moves more slowly can speed up at any time, so its pace predicts little.
const LONGEST_HAND_OFF: Duration = Duration::from_millis(20);
/// This much time is left out of the average, so that one short stop does not look like a slow queue.
const IGNORED_TIME: Duration = Duration::from_millis(500);
/// A queue with this many tickets has so many listeners that notifications would slow it down.
const LONG_QUEUE: u64 = 16;
/// For how long a queue counts as moving after a ticket has left, for its first few waiters and for
/// the others.
const MOVING_NEAR_HEAD: Duration = Duration::from_millis(50);
const MOVING_FAR_FROM_HEAD: Duration = Duration::from_secs(1);
const NEAR_HEAD: u64 = 2;

/// A waiter's place: how many tickets must have left the queue before the one that it waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    after_departures: u64,
    waiter: u64,
}

/// What one session has seen of a queue while it had waiters there.
pub(crate) struct QueueProgress {
    places: BTreeSet<Place>,
    is_long: bool,
    began: Instant,
    departures: u64,
    /// The log position of the last departure that was counted.
    position: i64,
    /// When a ticket last left, or a waiter of this session arrived.
    moved: Instant,
}

impl QueueProgress {
    pub fn new(position: i64) -> Self {
        let now = Instant::now();
        Self {
            places: BTreeSet::new(),
            is_long: false,
            began: now,
            departures: 0,
            position,
            moved: now,
        }
    }

    pub fn add(&mut self, waiter: u64, tickets_ahead: usize) -> Place {
        let place = Place { after_departures: self.departures + tickets_ahead as u64, waiter };
        self.places.insert(place);
        self.is_long |= tickets_ahead as u64 >= LONG_QUEUE;
        self.moved = Instant::now();
        place
    }

    /// Returns whether no waiter is left.
    pub fn remove(&mut self, place: Place) -> bool {
        self.places.remove(&place);
        self.places.is_empty()
    }

    /// Counts a ticket that left at this position of the log, unless it was counted before.
    pub fn note_departure(&mut self, position: i64) {
        if position <= self.position {
            return;
        }
        (self.position, self.moved) = (position, Instant::now());
        self.departures += 1;
    }

    pub fn is_long(&self) -> bool {
        self.is_long
    }

    pub fn is_moving(&self) -> bool {
        let is_near = self.tickets_ahead() <= NEAR_HEAD;
        self.moved.elapsed() < if is_near { MOVING_NEAR_HEAD } else { MOVING_FAR_FROM_HEAD }
    }

    /// How long to wait before the next poll. It grows with the tickets ahead, and with the time for
    /// which the queue has stood still.
    ///
    /// A waiter that sleeps through its turn holds up the queue, and then the others would sleep
    /// longer too. So it assumes that the queue moves three times as quickly as it has so far.
    pub fn pause(&self) -> Duration {
        let ahead = u32::try_from(self.tickets_ahead()).unwrap_or(u32::MAX);
        let average =
            self.began.elapsed().saturating_sub(IGNORED_TIME).div_f64(self.departures as f64 + 1.0);
        let hand_off = SHORTEST_HAND_OFF.max(average.min(LONGEST_HAND_OFF) / 3);
        let slowest = SLOWEST_POLL_PER_PLACE * ahead.saturating_add(1);
        (hand_off * ahead + self.moved.elapsed() / 16).clamp(FASTEST_POLL, slowest)
    }

    /// How many tickets must still leave before the first one that the session waits for.
    pub fn tickets_ahead(&self) -> u64 {
        self.places
            .first()
            .map_or(0, |first| first.after_departures.saturating_sub(self.departures))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_waiter_far_back_polls_rarely_and_is_on_time() {
        for hand_off in [2, 5, 15].map(Duration::from_millis) {
            let (mut queue, began, mut polls) = (QueueProgress::new(0), Instant::now(), 0);
            queue.add(1, 200);
            let turn = hand_off * 201;
            while began.elapsed() < turn {
                sleep(queue.pause()).await;
                polls += 1;
                let left = began.elapsed().as_millis() / hand_off.as_millis();
                (1..=left as i64).for_each(|position| queue.note_departure(position));
            }
            assert!(polls < 40, "{polls} polls at {hand_off:?}");
            assert!(began.elapsed() - turn <= hand_off, "{:?} at {hand_off:?}", began.elapsed());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_first_waiter_of_a_still_queue_polls_quickly() {
        let mut queue = QueueProgress::new(0);
        let first = queue.add(1, 0);
        queue.add(2, 9);
        advance(Duration::from_secs(60)).await;
        assert_eq!((queue.pause(), queue.is_moving()), (SLOWEST_POLL_PER_PLACE, false));
        queue.remove(first);
        assert_eq!(queue.pause(), SLOWEST_POLL_PER_PLACE * 10);
    }
}
