//! The table of lock holders and waiters that `locks`, `unlock` and `top` show.

mod holding_time;

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use rollkeep::{Client, Contender, ErrorKind, FencingToken, Key, SessionId, TicketKind};
use serde::Serialize;

pub use self::holding_time::add_holding_times;
use crate::{durations, escape::escape_value, output::as_milliseconds};

#[derive(Serialize)]
pub struct Row {
    lock: Key,
    state: State,
    kind: TicketKind,
    token: FencingToken,
    session: SessionId,
    who: String,
    ticket: Key,
    /// The time since it asked for the lock.
    #[serde(rename = "ticket_age_ms", serialize_with = "as_milliseconds")]
    ticket_age: Option<Duration>,
    /// The time since it got the lock. It is `None` for a waiter, and if the store cannot tell.
    #[serde(rename = "held_ms", serialize_with = "as_milliseconds")]
    held: Option<Duration>,
    /// The name of the session's client. It is `None` if that is not a Rollkeep client.
    client: Option<String>,
    /// Text, because many JSON parsers round numbers of this size.
    session_decimal: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Holds,
    Waits,
    Deposed,
}

impl Row {
    pub const HEADER: [&str; 8] =
        ["LOCK", "STATE", "TOKEN", "SESSION", "WHO", "FOR", "CLIENT", "DECIMAL"];

    /// The row of a holder whose lock `unlock` has taken away.
    pub fn deposed(self) -> Self {
        Self { state: State::Deposed, ..self }
    }

    pub fn ticket(&self) -> &Key {
        &self.ticket
    }

    pub fn cells(&self) -> [String; 8] {
        let state = match self.state {
            State::Holds => "holds",
            State::Waits => "waits",
            State::Deposed => "deposed",
        };
        let shared = if self.kind == TicketKind::Shared { " shared" } else { "" };
        [
            self.lock.to_string(),
            format!("{state}{shared}"),
            self.token.to_string(),
            self.session.to_string(),
            self.who.clone(),
            self.time_in_state(),
            self.client.clone().unwrap_or_else(|| "-".to_owned()),
            self.session_decimal.clone(),
        ]
    }

    fn time_in_state(&self) -> String {
        match (self.state, self.held, self.ticket_age) {
            (State::Waits, _, waited) => durations::age(waited),
            // The ticket's age includes the time that the holder waited.
            (_, None, Some(age)) => format!("<={}", durations::approximate(age)),
            (_, held, _) => durations::age(held),
        }
    }
}

/// Reads the holders and waiters of each key. A key that is not a lock gives no rows.
pub async fn rows(client: &Client, keys: BTreeSet<Key>) -> rollkeep::Result<Vec<Row>> {
    let mut contenders = Vec::new();
    for key in keys {
        match client.lock(&key).queue().await {
            Ok(queue) => contenders.extend(queue.into_iter().map(|it| (key.clone(), it))),
            // The root, or a key too long to be a lock.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            Err(error) => return Err(error),
        }
    }
    describe(client, contenders).await
}

/// Makes a row of each lock and contender, with the ticket's age and the client's name.
pub async fn describe(
    client: &Client,
    contenders: Vec<(Key, Contender)>,
) -> rollkeep::Result<Vec<Row>> {
    if contenders.is_empty() {
        return Ok(Vec::new());
    }
    let tickets: Vec<Key> = contenders.iter().map(|(_, it)| it.ticket.clone()).collect();
    let (ages, clients) = futures::try_join!(client.key_ages(&tickets), client.clients())?;
    let names: HashMap<_, _> = clients.into_iter().map(|it| (it.session, it.name)).collect();
    let row = |((lock, contender), ticket_age)| {
        let Contender { ticket, kind, holds, token, session, value, .. } = contender;
        Row {
            lock,
            state: if holds { State::Holds } else { State::Waits },
            kind,
            token,
            session,
            who: escape_value(&value),
            ticket,
            ticket_age,
            held: None,
            client: names.get(&session).cloned(),
            session_decimal: session.get().to_string(),
        }
    };
    Ok(contenders.into_iter().zip(ages).map(row).collect())
}
