//! Reading a lock's queue, and waiting for it to move.

use std::num::NonZeroU32;

use rollkeep_api::{
    Bytes, Change, Depth, Entry, FencingToken, Key, Result, Scope, SessionId, Ticket, TicketKind,
    Watch,
};

use crate::{input, session::Attempt};

/// One holder or waiter of a lock, from [`Lock::queue`](crate::Lock::queue).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contender {
    /// The key of its ticket, which is its entry in the lock's queue. Deleting that key takes the
    /// lock from its holder.
    pub ticket: Key,
    /// Whether it wants the lock exclusively or shared.
    pub kind: TicketKind,
    /// Whether it holds the lock, as opposed to waiting. Clients of release 0.1.0 do not store a
    /// semaphore's number of permits, so such a client is marked only if it is the oldest holder.
    pub holds: bool,
    /// The fencing token that it has, or will have.
    pub token: FencingToken,
    /// The session that owns the ticket.
    pub session: SessionId,
    /// The ticket's value: by default the name of the contender's client.
    pub value: Bytes,
}

pub(super) fn token(ticket: &Entry) -> FencingToken {
    FencingToken::new(ticket.created.get())
}

/// The tickets of a lock, oldest first.
pub(super) async fn read(attempt: &Attempt, lock: &Key) -> Result<Vec<Contender>> {
    let mut queue = in_order(attempt, attempt.list(lock, Depth::Children).await?);
    mark_holders(&mut queue);
    Ok(queue)
}

/// The tickets of a lock, from the oldest to `last`, which this session has stored. The holders
/// are not marked, because a waiter has no use for that.
///
/// The listing is not a snapshot. That is safe, because no new ticket can appear ahead of one that
/// is already stored. If an earlier ticket is missing from the listing, it has been removed.
pub(super) async fn read_until(
    attempt: &Attempt,
    lock: &Key,
    last: &Entry,
) -> Result<Vec<Contender>> {
    Ok(in_order(attempt, attempt.list_tickets(lock, last).await?))
}

fn in_order(attempt: &Attempt, below: Vec<Entry>) -> Vec<Contender> {
    let contender = |entry: Entry| {
        Some(Contender {
            session: entry.owner.filter(|_| !entry.has_ttl())?,
            kind: attempt.link.registry().ticket_kind(&entry)?,
            holds: false,
            token: token(&entry),
            ticket: entry.key,
            value: entry.value,
        })
    };
    let mut queue: Vec<_> = below.into_iter().filter_map(contender).collect();
    queue.sort_by(|a, b| (a.token, &a.ticket).cmp(&(b.token, &b.ticket)));
    queue
}

/// Marks the oldest ticket, the readers with no writer ahead, and the tickets that have a permit.
fn mark_holders(queue: &mut [Contender]) {
    let readers = queue.iter().take_while(|it| it.kind == TicketKind::Shared).count();
    let in_use = permits_in_use(queue);
    for (ahead, contender) in queue.iter_mut().enumerate() {
        // A ticket with another number than the one in use is about to be refused.
        let permits = permits_of(contender).filter(|permits| Some(*permits) == in_use);
        let has_permit = permits.is_some_and(|permits| ahead < permits.get() as usize);
        contender.holds = ahead < readers.max(1) || has_permit;
    }
}

fn permits_of(contender: &Contender) -> Option<NonZeroU32> {
    Ticket::permits_in_name(contender.ticket.name())
}

/// The number of permits in the oldest ticket that has one.
fn permits_in_use(queue: &[Contender]) -> Option<NonZeroU32> {
    queue.iter().find_map(permits_of)
}

/// The tickets to wait for: the nearest `permits` tickets in `ahead` that conflict with a ticket of
/// `kind`. That ticket cannot hold the lock until at least one of them is removed. `None` if it
/// already holds the lock.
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
    match permits_in_use(ahead) {
        Some(in_use) if in_use != permits => Err(input::invalid(format!(
            "the semaphore is in use with {in_use} permits, and this contender gives {permits}: \
             all its contenders must give the same number"
        ))),
        _ => Ok(()),
    }
}

/// Returns true once one of `tickets` is removed, or false if the watch ends first. A waiter gives
/// the number of tickets that are ahead of those.
pub(super) async fn await_any_removal(
    attempt: &Attempt,
    lock: &Key,
    tickets: &[Key],
    tickets_ahead: Option<usize>,
) -> Result<bool> {
    // Watching a single ticket keeps a release from waking every waiter in the queue.
    let mut watch = match tickets {
        [ticket] => Watch::new(ticket.clone(), Scope::Key),
        _ => Watch::new(lock.clone(), Scope::Descendants),
    };
    watch.urgent = tickets_ahead.is_some();
    watch.tickets_ahead = tickets_ahead.unwrap_or_default();
    let (snapshot, mut stream) = match watch.scope {
        Scope::Key => attempt.watch_ticket(&watch).await?,
        _ => attempt.watch(&watch).await?,
    };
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
