//! Finding out whether a stored ticket holds its lock, and waiting until it does.

use std::num::{NonZeroU32, NonZeroUsize};

use rollkeep_api::{Entry, Error, ErrorKind, Key, Result, TicketKind};
use tokio::{sync::SetOnce, time::sleep};

use super::{
    line::{Lines, PlaceInLine},
    queue,
};
use crate::session::{Attempt, Lease, REWATCH_PAUSE, SessionManager};

/// A stored ticket, and what it asks for.
pub(super) struct Turn<'a> {
    pub(super) lock: &'a Key,
    pub(super) kind: TicketKind,
    /// `None` for a lock that is not a semaphore.
    pub(super) permits: Option<NonZeroUsize>,
    pub(super) ticket: &'a Entry,
    pub(super) lease: &'a Lease,
}

/// A ticket's position in its queue.
enum Position {
    Holds,
    Behind {
        blockers: Vec<Key>,
        /// How many tickets are ahead of the blockers.
        tickets_ahead: usize,
        /// Whether it holds the lock as soon as one of the blockers is gone.
        is_next: bool,
    },
    Gone,
}

impl Turn<'_> {
    /// Returns whether the ticket holds the lock now. Fails as `Unavailable` if it is lost.
    pub(super) async fn holds_now(&self, attempt: &Attempt) -> Result<bool> {
        match self.list_position(attempt, None).await {
            Ok(Position::Gone) => Err(lost()),
            _ if !self.lease.is_live() => Err(lost()),
            position => Ok(matches!(position?, Position::Holds)),
        }
    }

    /// Waits until the ticket holds the lock, and sets `found_taken` if another contender is ahead.
    /// Fails as `Unavailable` if the ticket is lost.
    pub(super) async fn wait(
        &self,
        manager: &SessionManager,
        first_attempt: &Attempt,
        lines: &Lines,
        found_taken: &SetOnce<()>,
    ) -> Result<()> {
        // Readers get the lock together, so they do not wait for one another.
        let place = (self.kind == TicketKind::Exclusive).then(|| {
            lines.join((self.lock.clone(), self.permits), self.ticket, self.lease.clone())
        });
        // A semaphore's earlier waiter does not show that all permits are taken.
        let plain_place = place.as_ref().filter(|_| self.permits.is_none());
        if let Some(place) = plain_place.filter(|place| !place.is_first()) {
            let _ = found_taken.set(());
            place.await_first().await;
        }
        let mut is_unblocked = false;
        while self.lease.is_live() {
            // Each step needs a new deadline, since the first attempt may have had almost no time
            // left.
            let attempt = &manager.attempt_on(first_attempt.link.clone());
            let position = if is_unblocked {
                self.confirm_ticket(attempt).await
            } else if let Some(holder) = plain_place.and_then(PlaceInLine::only_ticket_ahead) {
                Ok(Position::Behind { blockers: vec![holder], tickets_ahead: 0, is_next: true })
            } else {
                self.list_position(attempt, plain_place).await
            };
            let moved = match position {
                Ok(Position::Gone) => break,
                _ if !self.lease.is_live() => break,
                Ok(Position::Holds) => {
                    plain_place.inspect(|place| place.note_at_head());
                    return Ok(());
                }
                Ok(Position::Behind { blockers, tickets_ahead, is_next }) => {
                    let _ = found_taken.set(());
                    if let Some(place) = place.as_ref().filter(|place| !place.is_first()) {
                        place.await_first().await;
                        continue;
                    }
                    queue::await_any_removal(attempt, self.lock, &blockers, Some(tickets_ahead))
                        .await
                        .inspect(|&is_removed| is_unblocked = is_removed && is_next)
                }
                Err(error) => Err(error),
            };
            match moved {
                Ok(true) => {}
                // A waiter keeps its place through a failed read, for as long as its lease lasts.
                Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                _ => sleep(REWATCH_PAUSE).await,
            }
        }
        Err(lost())
    }

    /// The position of a ticket that nothing blocks. An operator may have deleted it meanwhile.
    async fn confirm_ticket(&self, attempt: &Attempt) -> Result<Position> {
        let stored = attempt.get(&self.ticket.key).await?;
        let is_there = stored.is_some_and(|stored| stored.created == self.ticket.created);
        Ok(if is_there { Position::Holds } else { Position::Gone })
    }

    async fn list_position(
        &self,
        attempt: &Attempt,
        place: Option<&PlaceInLine>,
    ) -> Result<Position> {
        let newest = place.and_then(PlaceInLine::newest_to_list);
        let last = newest.as_ref().unwrap_or(self.ticket);
        let queue = queue::read_until(attempt, self.lock, last).await?;
        place.inspect(|place| place.note_listing(&queue));
        let Some(position) = queue.iter().position(|other| other.ticket == self.ticket.key) else {
            return Ok(Position::Gone);
        };
        let ahead = &queue[..position];
        if let Some(permits) = self.permits {
            queue::check_permits(ahead, stored_permits(permits))?;
        }
        let permits = self.permits.map_or(1, NonZeroUsize::get);
        let Some(blockers) = queue::blockers(ahead, self.kind, permits) else {
            return Ok(Position::Holds);
        };
        let tickets_ahead =
            ahead.iter().take_while(|it| Some(&it.ticket) != blockers.last()).count();
        let is_next = queue::blockers(&ahead[..tickets_ahead], self.kind, 1).is_none();
        Ok(Position::Behind { blockers, tickets_ahead, is_next })
    }
}

/// The count in a semaphore's tickets. Counts too large for a ticket are all taken as equal.
pub(super) fn stored_permits(permits: NonZeroUsize) -> NonZeroU32 {
    permits.try_into().unwrap_or(NonZeroU32::MAX)
}

fn lost() -> Error {
    Error::new(ErrorKind::Unavailable, "the place in the lock's queue was lost while waiting")
}
