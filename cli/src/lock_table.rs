//! The table of lock holders and waiters that `locks`, `unlock` and `top` show.

use std::collections::BTreeSet;

use rollkeep::{Client, Contender, ErrorKind, FencingToken, Key, SessionId, TicketKind};
use serde::Serialize;

use crate::escape::escape_value;

#[derive(Serialize)]
pub struct Row {
    lock: Key,
    state: &'static str,
    kind: TicketKind,
    token: FencingToken,
    session: SessionId,
    who: String,
    ticket: Key,
}

impl Row {
    pub const HEADER: [&str; 5] = ["LOCK", "STATE", "TOKEN", "SESSION", "WHO"];

    fn new(lock: &Key, contender: Contender) -> Self {
        let Contender { ticket, kind, holds, token, session, value, .. } = contender;
        let state = if holds { "holds" } else { "waits" };
        Self { lock: lock.clone(), state, kind, token, session, who: escape_value(&value), ticket }
    }

    /// The row of a holder whose lock `unlock` has taken away.
    pub fn deposed(lock: &Key, holder: Contender) -> Self {
        Self { state: "deposed", ..Self::new(lock, holder) }
    }

    pub fn cells(&self) -> [String; 5] {
        let shared = if self.kind == TicketKind::Shared { " shared" } else { "" };
        let state = format!("{}{shared}", self.state);
        [
            self.lock.to_string(),
            state,
            self.token.to_string(),
            self.session.to_string(),
            self.who.clone(),
        ]
    }
}

/// Reads the holders and waiters of each key. A key that is not a lock gives no rows.
pub async fn rows(client: &Client, keys: BTreeSet<Key>) -> rollkeep::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for key in keys {
        match client.lock(&key).queue().await {
            Ok(queue) => rows.extend(queue.into_iter().map(|contender| Row::new(&key, contender))),
            // The root, or a key too long to be a lock.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            Err(error) => return Err(error),
        }
    }
    Ok(rows)
}
