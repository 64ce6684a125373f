//! Works out how long each holder has held its lock.
//!
//! Getting a lock writes nothing, so no store records that moment. But it is the moment when the
//! last ticket ahead was deleted, and a store's history can tell when that was.

use std::{
    collections::HashMap,
    pin::pin,
    time::{Duration, SystemTime},
};

use futures::TryStreamExt;
use rollkeep::{Client, Key, PastChange, Scope, Since, TicketKind, Version, api::Ticket};
use tokio::time::timeout;

use super::{Row, State};

/// The table is useful without these times, so a long history must not delay it for more than this.
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// Sets the time held in the row of each holder whose whole wait is still in the store's history.
pub async fn add_holding_times(client: &Client, rows: &mut [Row]) {
    // A semaphore's holder can get its permit while tickets are still ahead of it, so the last
    // delete of such a ticket does not show when its wait ended.
    let is_semaphore =
        |row: &Row| Ticket::permits_in_name(row.ticket.name()).is_some_and(|it| it.get() > 1);
    let holders: Vec<&mut Row> = rows
        .iter_mut()
        .filter(|row| row.state == State::Holds && row.ticket_age.is_some() && !is_semaphore(row))
        .collect();
    let oldest = holders.iter().map(|row| Version::new(row.token.get())).min();
    let under = holders.iter().map(|row| row.lock.clone()).reduce(common_ancestor);
    let Some((oldest, under)) = oldest.zip(under) else { return };

    let mut queues = Queues::new(holders.iter().map(|row| &row.lock));
    let replay = async {
        let mut pages = pin!(client.history(&under, Scope::Descendants, Since::Version(oldest)));
        while let Some(page) = pages.try_next().await? {
            if page.follows_gap {
                queues.forget();
            }
            page.changes.into_iter().for_each(|change| queues.apply(change));
        }
        Ok::<_, rollkeep::Error>(())
    };
    match timeout(TIME_LIMIT, replay).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => return tracing::debug!(%error, "the history of the locks cannot be read"),
        Err(_) => return tracing::debug!("the history of the locks takes too long to read"),
    }
    for row in holders {
        let times = row.ticket_age.zip(queues.waited(&row.lock, &row.ticket));
        row.held = times.map(|(age, waited)| age.saturating_sub(waited));
    }
}

/// The longest key that both keys are at or below.
fn common_ancestor(mut key: Key, other: Key) -> Key {
    while key != other && !other.is_below(&key) {
        let Some(parent) = key.parent() else { break };
        key = parent;
    }
    key
}

/// For each lock, the tickets that the history so far has created and not deleted.
struct Queues(HashMap<Key, HashMap<Key, Wait>>);

struct Wait {
    kind: TicketKind,
    version: Version,
    began: SystemTime,
    /// When a ticket that blocked this one was last deleted.
    ended: SystemTime,
}

impl Queues {
    fn new<'k>(locks: impl Iterator<Item = &'k Key>) -> Self {
        Self(locks.map(|lock| (lock.clone(), HashMap::new())).collect())
    }

    fn forget(&mut self) {
        self.0.values_mut().for_each(HashMap::clear);
    }

    fn apply(&mut self, change: PastChange) {
        let PastChange { key, value, version, is_creation, time, .. } = change;
        let queue = key.parent().and_then(|lock| self.0.get_mut(&lock));
        let kind = TicketKind::from_name(key.name());
        let (Some(queue), Some(kind), Some(time)) = (queue, kind, time) else { return };
        if is_creation {
            queue.insert(key, Wait { kind, version, began: time, ended: time });
        } else if value.is_none() {
            // `None` means that it was created before the history, and so before all the others.
            let created = queue.remove(&key).map(|wait| wait.version);
            for wait in queue.values_mut() {
                let is_blocked = (kind, wait.kind) != (TicketKind::Shared, TicketKind::Shared);
                if is_blocked && created < Some(wait.version) {
                    wait.ended = time;
                }
            }
        }
    }

    /// How long a holder waited. `None` if its ticket was created before the history.
    fn waited(&self, lock: &Key, ticket: &Key) -> Option<Duration> {
        let wait = self.0.get(lock)?.get(ticket)?;
        Some(wait.ended.duration_since(wait.began).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use rollkeep::{Bytes, Entry};

    use super::*;

    fn key(text: &str) -> Key {
        Key::parse(text).unwrap()
    }

    fn ticket(kind: TicketKind) -> Key {
        Ticket::new(key("/lock"), kind, Bytes::new()).key("", "").unwrap()
    }

    /// Replays one change a second. `true` creates the ticket, and `false` deletes it.
    fn seconds_waited(holder: &Key, history: &[(bool, &Key)]) -> Option<u64> {
        let mut queues = Queues::new([key("/lock")].iter());
        for (second, &(creates, ticket)) in (1..).zip(history) {
            let change = match creates {
                true => PastChange::put(Entry::new(ticket.clone(), "", Version::new(second))),
                false => PastChange::delete(ticket.clone(), Version::new(second)),
            };
            queues.apply(change.with_time(SystemTime::UNIX_EPOCH + Duration::from_secs(second)));
        }
        queues.waited(&key("/lock"), holder).map(|waited| waited.as_secs())
    }

    #[test]
    fn a_wait_ends_when_the_last_ticket_ahead_is_deleted() {
        let [first, second, holder, later] = [TicketKind::Exclusive; 4].map(ticket);
        let history = [
            (true, &second),
            (true, &holder),
            (true, &later),
            (false, &first),
            (false, &second),
            (false, &later),
        ];
        assert_eq!(seconds_waited(&holder, &history), Some(3));
        assert_eq!(seconds_waited(&holder, &history[2..]), None);
    }

    #[test]
    fn a_reader_does_not_wait_for_another_reader() {
        let [other, holder] = [TicketKind::Shared; 2].map(ticket);
        let writer = ticket(TicketKind::Exclusive);
        let history = [(true, &other), (true, &holder), (false, &writer), (false, &other)];
        assert_eq!(seconds_waited(&holder, &history), Some(1));
    }

    #[test]
    fn one_history_covers_all_the_locks() {
        assert_eq!(common_ancestor(key("/a/b/c"), key("/a/bc")), key("/a"));
        assert_eq!(common_ancestor(key("/a"), key("/a/b")), key("/a"));
        assert_eq!(common_ancestor(key("/a"), key("/b")), key("/"));
    }
}
