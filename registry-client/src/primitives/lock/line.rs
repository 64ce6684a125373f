//! The client's own waiters for one lock.
//!
//! None of them can get the lock before an earlier one has got it or given up. So only the first
//! reads the queue and watches the store, and the others wait in the process.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroUsize,
    sync::Arc,
};

use parking_lot::Mutex;
use rollkeep_api::{Entry, FencingToken, Key};
use tokio_util::sync::CancellationToken;

use super::queue::{self, Contender};
use crate::session::Lease;

/// A lock's key, and the number of permits if it is a semaphore.
pub(super) type LineName = (Key, Option<NonZeroUsize>);
/// What orders tickets in a queue.
type Order = (FencingToken, Key);

/// The lines that have a waiter. They hold only exclusive tickets.
#[derive(Default, Clone)]
pub(super) struct Lines(Arc<Mutex<HashMap<LineName, Line>>>);

#[derive(Default)]
struct Line {
    waiters: BTreeMap<Order, Waiter>,
    /// The last waiter's ticket that had no other ahead of it.
    head: Option<Key>,
}

struct Waiter {
    ticket: Entry,
    lease: Lease,
    /// The ticket that was directly ahead of this one, once a listing has shown it.
    predecessor: Option<Key>,
    /// Cancelled when the waiter leaves the line.
    left: CancellationToken,
}

/// One waiter's place in its line. Dropping it leaves the line.
pub(super) struct PlaceInLine {
    lines: Lines,
    name: LineName,
    order: Order,
}

impl Lines {
    pub(super) fn join(&self, name: LineName, ticket: &Entry, lease: Lease) -> PlaceInLine {
        let order = (queue::token(ticket), ticket.key.clone());
        let left = CancellationToken::new();
        let waiter = Waiter { ticket: ticket.clone(), lease, predecessor: None, left };
        self.0.lock().entry(name.clone()).or_default().waiters.insert(order.clone(), waiter);
        PlaceInLine { lines: self.clone(), name, order }
    }
}

impl PlaceInLine {
    pub(super) fn is_first(&self) -> bool {
        self.earlier_waiter().is_none()
    }

    pub(super) async fn await_first(&self) {
        while let Some(left) = self.earlier_waiter() {
            left.cancelled().await;
        }
    }

    /// The newest ticket in the line, if no listing has covered this waiter yet. A listing that
    /// goes as far as that ticket serves the whole line.
    pub(super) fn newest_to_list(&self) -> Option<Entry> {
        self.with_line(|line| {
            line.waiters.get(&self.order).filter(|own| own.predecessor.is_none())?;
            let later = line.waiters.range(&self.order..).map(|(_, waiter)| waiter);
            later.rev().find(|waiter| waiter.lease.is_live()).map(|waiter| waiter.ticket.clone())
        })
    }

    /// Notes each waiter's predecessor. `queue` must lack no ticket ahead of its last one.
    pub(super) fn note_listing(&self, queue: &[Contender]) {
        self.with_line(|line| {
            for (ahead, behind) in queue.iter().zip(queue.get(1..)?) {
                if let Some(waiter) = line.waiters.get_mut(&(behind.token, behind.ticket.clone())) {
                    waiter.predecessor = Some(ahead.ticket.clone());
                }
            }
            Some(())
        });
    }

    /// Notes that no ticket is ahead of this waiter's.
    pub(super) fn note_at_head(&self) {
        self.with_line(|line| line.head.replace(self.order.1.clone()));
    }

    /// The predecessor, if it is known that no other ticket is ahead of this waiter's.
    pub(super) fn only_ticket_ahead(&self) -> Option<Key> {
        self.with_line(|line| {
            let predecessor = &line.waiters.get(&self.order)?.predecessor;
            line.head.clone().filter(|head| Some(head) == predecessor.as_ref())
        })
    }

    /// The token of the nearest earlier waiter that still has its ticket.
    fn earlier_waiter(&self) -> Option<CancellationToken> {
        self.with_line(|line| {
            let earlier = line.waiters.range(..&self.order).map(|(_, waiter)| waiter);
            earlier.rev().find(|waiter| waiter.lease.is_live()).map(|waiter| waiter.left.clone())
        })
    }

    fn with_line<T>(&self, access: impl FnOnce(&mut Line) -> Option<T>) -> Option<T> {
        self.lines.0.lock().get_mut(&self.name).and_then(access)
    }
}

impl Drop for PlaceInLine {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let Some(line) = lines.get_mut(&self.name) else { return };
        if let Some(waiter) = line.waiters.remove(&self.order) {
            waiter.left.cancel();
        }
        if line.waiters.is_empty() {
            lines.remove(&self.name);
        }
    }
}
