//! `locks` and `unlock`.

use std::collections::BTreeSet;

use clap::Args;
use futures::TryStreamExt;
use rollkeep::{Client, Contender, ErrorKind, FencingToken, Key, SessionId, TicketKind};
use serde::Serialize;

use crate::{
    context::Context,
    failure::{Failure, Outcome},
    output::escaped,
};

#[derive(Args)]
pub struct Locks {
    /// Only the locks at and below this key
    #[arg(default_value = "/")]
    key: String,
}

#[derive(Args)]
pub struct Unlock {
    /// The lock's key
    key: String,
    /// Required: the holder loses the lock, and may still be at work for a moment
    #[arg(long, required = true)]
    force: bool,
}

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
        Self { lock: lock.clone(), state, kind, token, session, who: escaped(&value), ticket }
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

/// The holders and waiters of those keys that are locks.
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

impl Locks {
    pub async fn run(self, context: &mut Context) -> Outcome {
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                let parent = async |entry: rollkeep::Entry| {
                    Ok(entry.key.parent().filter(|_| entry.is_ephemeral()))
                };
                let parents = client.scan(&key).try_filter_map(parent).try_collect().await?;
                output.table(&rows(client, parents).await?, Row::HEADER, Row::cells).await
            })
            .await
    }
}

impl Unlock {
    pub async fn run(self, context: &mut Context) -> Outcome {
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                let mut holders = client.lock(&key).queue().await?;
                holders.retain(|contender| contender.holds);
                if holders.is_empty() {
                    return Err(Failure::no(format_args!("nobody holds {key}")));
                }
                for holder in &holders {
                    client.delete(&holder.ticket).await?;
                }
                let deposed = |holder| Row { state: "deposed", ..Row::new(&key, holder) };
                let rows: Vec<_> = holders.into_iter().map(deposed).collect();
                output.table(&rows, Row::HEADER, Row::cells).await
            })
            .await
    }
}
