//! The client's tickets, from before they are sent until they are known to be gone.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use rollkeep_api::{Commit, Depth, Entry, Error, Key, Result, Ticket, Write};

use super::line::Lines;
use crate::{
    Client,
    session::{Attempt, Lease, Link, Reconcile, SessionManager},
};

/// How many tickets are removed at once after a reconnection.
const DISCARDED_AT_ONCE: usize = 32;

#[derive(Default)]
pub(super) struct Tickets {
    stored: Mutex<Stored>,
    pub(super) lines: Lines,
}

#[derive(Default)]
struct Stored {
    /// Every ticket that may be in the store, by name.
    all: HashMap<String, Arc<SentTicket>>,
    /// The lock and the name of each of those that was released or given up.
    unwanted: BTreeSet<(Key, String)>,
}

struct SentTicket {
    ticket: Ticket,
    /// Unset until the store has confirmed the ticket and returned its key.
    key: OnceLock<Key>,
    /// Ends when the ticket is released, given up or lost.
    lease: Lease,
}

impl Reconcile for Tickets {
    /// First, because other clients may be waiting behind these tickets.
    fn order() -> u8 {
        0
    }

    /// Removes every ticket. They were all stored through earlier links, so their locks are lost.
    fn reconcile<'a>(
        &'a self,
        attempt: &'a (dyn Fn() -> Attempt + Sync),
    ) -> BoxFuture<'a, Result<()>> {
        let all: Vec<_> = self.stored.lock().all.values().cloned().collect();
        let discard = |sent| self.discard(sent, attempt());
        Box::pin(stream::iter(all).map(Ok).try_for_each_concurrent(DISCARDED_AT_ONCE, discard))
    }
}

impl Tickets {
    /// Removes this client's released tickets for a lock now, instead of waiting for the background
    /// task. So a caller that drops a guard and tries again finds the lock free.
    pub(super) async fn discard_unwanted(&self, lock: &Key, attempt: &Attempt) -> Result<()> {
        let unwanted: Vec<_> = {
            let stored = self.stored.lock();
            let from_lock = stored.unwanted.range((lock.clone(), String::new())..);
            let of_lock = from_lock.take_while(|(other, _)| other == lock);
            of_lock.filter_map(|(_, name)| stored.all.get(name).cloned()).collect()
        };
        for sent in unwanted {
            self.discard(sent, attempt.clone()).await?;
        }
        Ok(())
    }

    /// Ends a ticket's lease. Returns whether the ticket may still be in the store.
    fn mark_unwanted(&self, sent: &SentTicket) -> bool {
        sent.lease.end();
        let Ticket { lock, name, .. } = &sent.ticket;
        let mut stored = self.stored.lock();
        let may_be_stored = stored.all.contains_key(name);
        if may_be_stored {
            stored.unwanted.insert((lock.clone(), name.clone()));
        }
        may_be_stored
    }

    async fn discard(&self, sent: Arc<SentTicket>, attempt: Attempt) -> Result<()> {
        let name = &sent.ticket.name;
        if !self.stored.lock().all.contains_key(name) {
            return Ok(());
        }
        let key = match sent.key.get() {
            Some(key) => Some(key.clone()),
            None => {
                attempt.block_late_requests().await?;
                let below = attempt.list(&sent.ticket.lock, Depth::Children).await?;
                below.into_iter().map(|entry| entry.key).find(|key| key.name().contains(name))
            }
        };
        if let Some(key) = key {
            // No other ticket has this name, so the delete needs no condition and can be repeated.
            let delete = Commit::new([], [Write::Delete(key)]);
            attempt.commit(&delete).await.map_err(Error::unknown_as_unavailable)?;
        }
        let mut stored = self.stored.lock();
        stored.all.remove(name);
        stored.unwanted.remove(&(sent.ticket.lock.clone(), name.clone()));
        Ok(())
    }
}

/// A ticket in a queue. Dropping it removes the ticket in the background.
pub(super) struct QueuedTicket {
    manager: Arc<SessionManager>,
    tickets: Arc<Tickets>,
    sent: Arc<SentTicket>,
    link: Arc<Link>,
}

impl QueuedTicket {
    /// Stores a ticket. If that fails or is dropped, whatever it may have stored is removed.
    pub(super) async fn take(
        client: &Client,
        attempt: Attempt,
        ticket: Ticket,
    ) -> Result<(Self, Entry)> {
        let sent = Arc::new(SentTicket {
            ticket,
            key: OnceLock::new(),
            lease: attempt.link.lease.child(),
        });
        let tickets = client.reconcilers.get::<Tickets>();
        tickets.stored.lock().all.insert(sent.ticket.name.clone(), sent.clone());
        let queued =
            Self { manager: client.manager.clone(), tickets, sent, link: attempt.link.clone() };
        let entry =
            attempt.enqueue(&queued.sent.ticket).await.map_err(Error::unknown_as_unavailable)?;
        let _ = queued.sent.key.set(entry.key.clone());
        Ok((queued, entry))
    }

    /// Lasts while the ticket is wanted and certainly in the store.
    pub(super) fn lease(&self) -> &Lease {
        &self.sent.lease
    }

    /// Removes the ticket, and waits for the store to confirm that. If the link ends first, this
    /// returns, and the next link or the end of the session removes the ticket.
    pub(super) async fn leave(self) -> Result<()> {
        self.tickets.mark_unwanted(&self.sent);
        let discard = |attempt| self.tickets.discard(self.sent.clone(), attempt);
        tokio::select! {
            biased;
            () = self.link.lease.ended() => Ok(()),
            result = self.manager.retry(discard) => result,
        }
    }
}

impl Drop for QueuedTicket {
    fn drop(&mut self) {
        if self.tickets.mark_unwanted(&self.sent) {
            let (manager, tickets, sent) =
                (self.manager.clone(), self.tickets.clone(), self.sent.clone());
            self.manager.spawn(async move {
                manager.retry_forever(|attempt| tickets.discard(sent.clone(), attempt)).await
            });
        }
    }
}
