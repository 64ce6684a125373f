//! A client's part in a move to the store that `registry.next` names.
//!
//! The migrator's plan and freeze are ephemeral keys, so if it dies they go, and the clients carry
//! on where they are. Only the namespace's record says that a move has happened.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use rollkeep_api::{Change, Commit, Depth, Error, ErrorKind, Result, Scope, Watch, Write};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    Resolved,
    input::to_json,
    reserved::{
        NamespaceRecord, NamespaceState,
        migration::{MigrationId, MigrationKeys, Obstacle, PlanReply},
    },
    session::{
        REWATCH_PAUSE,
        link::Link,
        manager::SessionManager,
        request::{Attempt, unknown_is_unavailable},
    },
};

/// How long writes that are under way may take to be answered, once the namespace is frozen.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);
/// The longest that subscriptions wait for the other clients to arrive.
const LONGEST_WAIT_FOR_OTHERS: Duration = Duration::from_secs(10);

/// Where a client stands with regard to a move.
pub(crate) struct Cutover {
    /// Names the client across both stores.
    client: Uuid,
    /// The move that the client has followed, and the offset that the next store gets.
    followed: OnceLock<(MigrationId, u64)>,
    /// Until then, being disconnected is meant, and no reason to give up.
    disconnect_expected_until: Mutex<Instant>,
    gathering: OnceLock<()>,
    /// Cancelled once the other clients have arrived in the next store, or have had their time.
    pub(crate) gathered: CancellationToken,
}

impl Cutover {
    pub(in crate::session) fn new() -> Self {
        Self {
            client: Uuid::new_v4(),
            followed: OnceLock::new(),
            disconnect_expected_until: Instant::now().into(),
            gathering: OnceLock::new(),
            gathered: CancellationToken::new(),
        }
    }

    pub(in crate::session) fn has_moved(&self) -> bool {
        self.followed.get().is_some()
    }

    pub(in crate::session) fn stop_expecting_disconnect(&self) {
        *self.disconnect_expected_until.lock() = Instant::now();
    }

    pub(in crate::session) fn disconnect_expected_until(&self) -> Instant {
        *self.disconnect_expected_until.lock()
    }
}

impl SessionManager {
    /// Reads a session's namespace record, and lets the client in if the namespace is its home.
    pub(in crate::session) async fn check_namespace(&self, attempt: &Attempt) -> Result<()> {
        let (link, key) = (&attempt.link, NamespaceRecord::key()?);
        let refuse = |message| Err(Error::new(ErrorKind::Moved, message));
        while link.session.namespace_record.get().is_none() {
            let record = NamespaceRecord::read(attempt.get_stored(&key).await?)?;
            match (record.state, self.cutover.followed.get()) {
                _ if link.is_migrator => {}
                (NamespaceState::Open, None) => {}
                (NamespaceState::Open, Some((id, _))) if record.last_move == Some(*id) => {}
                // The move is decided, so whoever comes first completes it.
                (NamespaceState::Receiving, Some((id, offset)))
                    if record.last_move == Some(*id) =>
                {
                    let key = link.namespace.enter(&key);
                    let open = Write::Put(key.clone(), to_json(&record.opened(*offset))?);
                    attempt
                        .commit_without_record(Commit::new([record.unchanged(key)], [open]))
                        .await?;
                    continue;
                }
                (NamespaceState::Moved, None) if self.config().next().is_some() => {
                    let Some(id) = record.last_move else {
                        return refuse("the namespace's record names no move");
                    };
                    let _ = self.cutover.followed.set((id, record.next_offset));
                    return Err(link.abandon("the registry has moved to the next store"));
                }
                (NamespaceState::Moved, _) => {
                    return refuse(
                        "the registry has moved to another store: point the client at it",
                    );
                }
                (NamespaceState::Receiving, None) => {
                    return refuse(
                        "a move into this namespace has not finished: run the migration again",
                    );
                }
                _ => {
                    return refuse(
                        "the registry has moved, but not to the store that registry.next names",
                    );
                }
            }
            let _ = link.session.namespace_record.set(record);
        }
        Ok(())
    }

    /// If the namespace is frozen: acknowledges that, waits until it no longer is, and returns true.
    pub(in crate::session) async fn wait_out_freeze(&self, attempt: &Attempt) -> Result<bool> {
        let mut watch = Watch::new(MigrationKeys::new()?.freeze, Scope::Key);
        watch.urgent = true;
        let (snapshot, mut stream) = attempt.watch(&watch).await?;
        if snapshot.is_empty() {
            return Ok(false);
        }
        // Without a record none of its requests can land, and it gets no new one while frozen.
        attempt.remove_records().await?;
        loop {
            self.expect_disconnect();
            let change = timeout(self.options().connection_timeout / 2, stream.next()).await;
            if matches!(change, Ok(None | Some(Change::Delete(_)))) {
                self.expect_disconnect();
                return Ok(true);
            }
        }
    }

    /// Plays the client's part for as long as a link lasts. Returns when the namespace is frozen
    /// and the link is ended.
    pub(in crate::session) async fn take_part_in_migrations(self: &Arc<Self>, link: &Arc<Link>) {
        if link.has_moved && self.cutover.gathering.set(()).is_ok() {
            self.spawn(self.clone().await_other_clients());
        }
        let Some(next) = self.config().next().filter(|_| link.has_next) else {
            return std::future::pending().await;
        };
        let mut replied_to = None;
        loop {
            match self.await_freeze(link, next, &mut replied_to).await {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) => {
                    tracing::debug!(%error, "the watch for a move has failed");
                    sleep(self.options().heartbeat_interval).await;
                }
            }
        }
        self.expect_disconnect();
        // Holds back new writes, and lets those under way get their answers.
        let _drained = timeout(LONGEST_DRAIN, link.writing.write()).await;
        link.lease.end();
    }

    /// Answers a plan if there is one. True if the namespace is frozen, and false on any change.
    async fn await_freeze(
        &self,
        link: &Arc<Link>,
        next: &Resolved,
        replied_to: &mut Option<MigrationId>,
    ) -> Result<bool> {
        let keys = MigrationKeys::new()?;
        let mut watch = Watch::new(keys.instructions.clone(), Scope::Descendants);
        watch.urgent = replied_to.is_some();
        let (instructions, mut stream) = self.attempt_on(link.clone()).watch(&watch).await?;
        if instructions.contains_key(&keys.freeze) {
            return Ok(true);
        }
        let plan = instructions.get(&keys.plan).map(|plan| plan.json()).transpose()?.flatten();
        if plan == *replied_to {
            if stream.next().await.is_none() {
                sleep(REWATCH_PAUSE).await;
            }
            return Ok(false);
        }
        if let Some(id) = plan {
            let obstacle = probe(next, id).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "a move is planned, and registry.next cannot be reached");
                Some(Obstacle::Unreachable)
            });
            let reply = to_json(&PlanReply { id, client: self.cutover.client, obstacle })?;
            let write =
                Write::PutEphemeral(keys.replies.join(&link.session_id().to_string())?, reply);
            self.attempt_on(link.clone()).commit(&Commit::new([], [write])).await?;
        }
        *replied_to = plan;
        Ok(false)
    }

    /// Says that this client has arrived, and lets subscriptions go on once all have.
    async fn await_other_clients(self: Arc<Self>) -> Result<()> {
        let awaited = &MigrationKeys::new()?.awaited;
        let delete = async |attempt: &Attempt, key| {
            attempt
                .commit(&Commit::new([], [Write::Delete(key)]))
                .await
                .map_err(unknown_is_unavailable)
        };
        let (me, delete) = (&awaited.join(&self.cutover.client.to_string())?, &delete);
        let arrive = |attempt: Attempt| async move {
            delete(&attempt, me.clone()).await?;
            let mut watch = Watch::new(awaited.clone(), Scope::Descendants);
            watch.urgent = true;
            let (mut missing, mut stream) = attempt.watch(&watch).await?;
            while !missing.is_empty() {
                match stream.next().await {
                    Some(Change::Delete(key)) => drop(missing.remove(&key)),
                    Some(_) => {}
                    None => return Err(Error::new(ErrorKind::Unavailable, "the watch has ended")),
                }
            }
            Ok(())
        };
        let longest = self.options().session_timeout.min(LONGEST_WAIT_FOR_OTHERS);
        let arrived = timeout(longest, self.retry_forever(arrive)).await;
        self.cutover.gathered.cancel();
        let forget_the_rest = |attempt: Attempt| async move {
            for entry in attempt.list(awaited, Depth::Children).await? {
                delete(&attempt, entry.key).await?;
            }
            Ok(())
        };
        match arrived {
            Ok(result) => result,
            Err(_) => self.retry_forever(forget_the_rest).await,
        }
    }

    /// Keeps the disconnect strategy from ending the client over a reconnection that is meant.
    pub(crate) fn expect_disconnect(&self) {
        *self.cutover.disconnect_expected_until.lock() =
            Instant::now() + self.options().connection_timeout;
    }
}

/// Looks for the move's mark in the next store, which proves that it is the migrator's target
/// without an address passing through either store.
async fn probe(next: &Resolved, id: MigrationId) -> Result<Option<Obstacle>> {
    let look = async {
        let registry = next.plugin().open(next.settings()).await?;
        let entry = registry.get(&next.options().namespace.enter(&NamespaceRecord::key()?)).await;
        let _ = registry.close().await;
        NamespaceRecord::read(entry?)
    };
    let unanswered = |_| Error::new(ErrorKind::Unavailable, "the store did not answer");
    let record = timeout(next.options().connection_timeout, look).await.map_err(unanswered)??;
    Ok((record.last_move != Some(id)).then_some(Obstacle::OtherStore))
}
