//! Reading a lock's queue, and waiting for it to move.

use std::num::NonZeroU32;

use rollkeep_api::{
    Bytes, Change, Depth, Entry, FencingToken, Key, Result, Scope, SessionId, Ticket, TicketKind,
    Watch,
};

use crate::{input, session::Attempt};

/// A ticket in a lock's queue.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contender {
    /// The ticket's key. Deleting it takes the lock from its holder.
    pub ticket: Key,
    /// Whom it can hold the lock beside.
    pub kind: TicketKind,
    /// Whether it holds the lock, as opposed to waiting. Of a semaphore's holders, only the oldest
    /// is marked.
    pub holds: bool,
    /// The fencing token that it has, or will have.
    pub token: FencingToken,
    /// The session that it ends with.
    pub session: SessionId,
    /// What the contender says of itself: by default its client's name.
    pub value: Bytes,
}

pub(super) fn token(ticket: &Entry) -> FencingToken {
    FencingToken::new(ticket.created.get())
}

/// The tickets of a lock, oldest first.
///
/// The listing is no snapshot, but tickets older than one that is already stored can only go. So
/// one that is missing from the listing is gone.
pub(super) async fn read(attempt: &Attempt, lock: &Key) -> Result<Vec<Contender>> {
    let contender = |entry: Entry| {
        Some(Contender {
            session: entry.owner?,
            kind: attempt.link.registry().ticket_kind(&entry)?,
            holds: false,
            token: token(&entry),
            ticket: entry.key,
            value: entry.value,
        })
    };
    let below = attempt.list(lock, Depth::Children).await?;
    let mut queue: Vec<_> = below.into_iter().filter_map(contender).collect();
    queue.sort_by(|a, b| (a.token, &a.ticket).cmp(&(b.token, &b.ticket)));
    let readers = queue.iter().take_while(|it| it.kind == TicketKind::Shared).count();
    queue.iter_mut().take(readers.max(1)).for_each(|holder| holder.holds = true);
    Ok(queue)
}

/// The tickets of which one at least must go before a ticket of `kind` behind `ahead` can hold:
/// the nearest `permits` that it cannot hold beside. `None` if it holds already.
pub(super) fn blockers(ahead: &[Contender], kind: TicketKind, permits: usize) -> Option<Vec<Key>> {
    let conflicts =
        |other: &&Contender| (kind, other.kind) != (TicketKind::Shared, TicketKind::Shared);
    let nearest = ahead.iter().rev().filter(conflicts).take(permits);
    let nearest: Vec<Key> = nearest.map(|other| other.ticket.clone()).collect();
    (nearest.len() == permits).then_some(nearest)
}

/// Fails if the oldest ticket that has a count has another one than `permits`. Later tickets do
/// not matter: one that differs from the oldest is about to be refused itself.
pub(super) fn check_permits(ahead: &[Contender], permits: NonZeroU32) -> Result<()> {
    match ahead.iter().find_map(|other| Ticket::permits_in_name(other.ticket.name())) {
        Some(in_use) if in_use != permits => Err(input::invalid(format!(
            "the semaphore is in use with {in_use} permits, and this contender gives {permits}: \
             all its contenders must give the same number"
        ))),
        _ => Ok(()),
    }
}

/// Waits until one of a lock's tickets is gone, and returns true; false if the watch ended first.
pub(super) async fn await_any_removal(
    attempt: &Attempt,
    lock: &Key,
    tickets: &[Key],
    urgent: bool,
) -> Result<bool> {
    // Following a single ticket keeps a hand-off from waking the whole queue.
    let mut watch = match tickets {
        [ticket] => Watch::new(ticket.clone(), Scope::Key),
        _ => Watch::new(lock.clone(), Scope::Descendants),
    };
    watch.urgent = urgent;
    let (snapshot, mut stream) = attempt.watch(&watch).await?;
    if !tickets.iter().all(|ticket| snapshot.contains_key(ticket)) {
        return Ok(true);
    }
    while let Some(change) = stream.next().await {
        if matches!(change, Change::Delete(key) if tickets.contains(&key)) {
            return Ok(true);
        }
    }
    Ok(false)
}
