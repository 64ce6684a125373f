//! Checks that the source's clients can follow the migration, and waits for them to stop.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::TryStreamExt;
use rollkeep_api::{Key, Result, SessionId};
use tokio::time::Instant;
use uuid::Uuid;

use super::refusal;
use crate::{
    Client, ClientInfo,
    reserved::migration::{MigrationId, MigrationKeys, Obstacle, PlanReply},
};

const CONNECTED_LATE: &str = "connected after the clients were checked";
const POLL: Duration = Duration::from_millis(20);
/// How long a client has to answer a plan, beyond the time that connecting may take.
const REPLY_TIME: Duration = Duration::from_secs(5);

/// The sessions that can follow the migration, each with the ID under which its client is awaited
/// in the target.
pub(super) type ReadyClients = HashMap<SessionId, Uuid>;

/// Refuses while the source has an ephemeral key that no Rollkeep client owns. Returns one of the
/// source's keys with a time to live, if it has any.
pub(super) async fn check_owners(source: &Client) -> Result<Option<Key>> {
    let mut samples = HashMap::new();
    let mut entries = source.scan("/");
    while let Some(entry) = entries.try_next().await? {
        samples.extend(entry.owner.map(|owner| (owner, entry.key)));
    }
    let key_with_ttl = samples.remove(&SessionId::TTL);
    let known: HashSet<SessionId> =
        source.clients().await?.iter().map(|client| client.session).collect();
    for (owner, key) in samples.into_iter().filter(|(owner, _)| !known.contains(owner)) {
        // Its owner may have been a client that has just closed.
        if source.get(&key).await?.is_some_and(|entry| entry.owner == Some(owner)) {
            return Err(refusal(format!(
                "the ephemeral key {key} belongs to session {owner}, which is not a Rollkeep client \
                 of this namespace: stop every other client first"
            )));
        }
    }
    Ok(key_with_ttl)
}

/// Waits until every client has replied that its `registry.next` is the target that this migration
/// has marked.
pub(super) async fn await_replies(source: &Client, id: MigrationId) -> Result<ReadyClients> {
    let deadline = Instant::now() + source.config().options().connection_timeout + REPLY_TIME;
    loop {
        let entries = source.list_reserved(&MigrationKeys::new()?.replies).await?;
        let replies = entries
            .iter()
            .filter_map(|entry| Some((entry.owner?, entry.json::<PlanReply>().ok()?)));
        let replies: HashMap<_, _> = replies.filter(|(_, reply)| reply.id == id).collect();
        let (mut ready, mut problems, mut is_waiting) = (ReadyClients::new(), Vec::new(), false);
        for client in others(source).await? {
            let problem = match replies.get(&client.session) {
                None if !client.has_next => "has no registry.next",
                None => {
                    is_waiting = true;
                    "does not answer"
                }
                Some(PlanReply { obstacle: Some(Obstacle::Unreachable), .. }) => {
                    "cannot reach its registry.next (see its log)"
                }
                Some(PlanReply { obstacle: Some(Obstacle::OtherStore), .. }) => {
                    "has another store or namespace as registry.next"
                }
                Some(reply) => {
                    ready.insert(client.session, reply.client);
                    continue;
                }
            };
            problems.push(describe(&client, problem));
        }
        if problems.is_empty() {
            return Ok(ready);
        }
        if !is_waiting || Instant::now() >= deadline {
            return Err(not_ready(&problems));
        }
        source.sleep(POLL).await;
    }
}

/// Waits until no other client has a record. Then none of them can write, and none thinks that it
/// holds a lock.
pub(super) async fn await_clients_stopped(source: &Client, ready: &ReadyClients) -> Result<()> {
    let began = Instant::now();
    loop {
        let clients = others(source).await?;
        if clients.is_empty() {
            return Ok(());
        }
        let problem = |client: &ClientInfo| match ready.contains_key(&client.session) {
            false => Some(describe(client, CONNECTED_LATE)),
            // The session of a client that had crashed would have expired by now.
            true if began.elapsed() > client.timeout * 2 + REPLY_TIME => {
                Some(describe(client, "does not stop"))
            }
            true => None,
        };
        let problems: Vec<_> = clients.iter().filter_map(problem).collect();
        if !problems.is_empty() {
            return Err(not_ready(&problems));
        }
        source.sleep(POLL).await;
    }
}

/// Refuses if the frozen source has an ephemeral key, perhaps a lock's ticket, whose owner has not
/// been asked to follow.
pub(super) fn refuse_latecomers(
    owners: &HashMap<SessionId, Key>,
    ready: &ReadyClients,
) -> Result<()> {
    match owners.iter().find(|(owner, _)| !ready.contains_key(owner)) {
        Some((owner, key)) => {
            Err(not_ready(&[format!("session {owner}, which owns {key}, {CONNECTED_LATE}")]))
        }
        None => Ok(()),
    }
}

async fn others(source: &Client) -> Result<Vec<ClientInfo>> {
    let mut clients = source.clients().await?;
    clients.retain(|client| !client.is_migrator);
    Ok(clients)
}

fn describe(client: &ClientInfo, problem: &str) -> String {
    format!("{:?} (session {}) {problem}", client.name, client.session)
}

fn not_ready(problems: &[String]) -> rollkeep_api::Error {
    refusal(format!("not every client can move: {}", problems.join("; ")))
}
