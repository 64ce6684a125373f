//! Applies a commit. If possible, it first sends steps that guess the current state. If the guess
//! is wrong, it reads the znodes and plans again.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
};

use rollkeep_api::{Commit, Error, ErrorKind, Key, Outcome, Result, Write};
use tokio::sync::RwLock;

use crate::{
    connection::Connection,
    directory_cleanup,
    guards::{self, guard_of},
    layout,
    listing::Walk,
    multi::{self, Applied, MultiOutcome},
    plan::{EphemeralKind, Plan, Snapshot},
};

/// How many times a commit is planned before it fails as unavailable, so that the client backs off.
const ATTEMPTS: usize = 16;
/// After this many attempts, the session's other commits must wait, because each key that they
/// create changes a guard and can fail this commit again.
const SHARED_ATTEMPTS: usize = 3;

#[derive(Default)]
pub(crate) struct Committer {
    /// Whether the last put that needed a read was of a new key. The next one probably is too.
    puts_create: AtomicBool,
    turns: RwLock<()>,
}

/// The result of checking a commit against a snapshot.
enum Decision<'a> {
    Allowed,
    Refused(Outcome<Applied>),
    /// This key must be a leaf and has child znodes, which may all be empty directories.
    HasChildNodes(usize, &'a Key),
}

impl Committer {
    pub async fn commit(
        &self,
        connection: &Connection,
        commit: &Commit,
        kind: EphemeralKind,
    ) -> Result<Outcome<Applied>> {
        let mut shared_turn = Some(self.turns.read().await);
        let mut _sole_turn = None;
        let plan = || Plan::new(connection, commit, kind);
        if let Some(steps) = plan().guessed(self.puts_create.load(Ordering::Relaxed))
            && let MultiOutcome::Applied(applied) = multi::send(connection, &steps).await?
        {
            return Ok(Outcome::Committed(applied));
        }
        // Descendants that were found, to be read again at the same instant as the conditions.
        let mut descendants = Vec::new();
        for attempt in 0..ATTEMPTS {
            if attempt == SHARED_ATTEMPTS {
                drop(shared_turn.take());
                _sole_turn = Some(self.turns.write().await);
            }
            let Some(snapshot) = read(connection, commit, &descendants).await? else {
                guards::install(connection).await?;
                continue;
            };
            match decide(connection, commit, &snapshot) {
                Decision::Refused(outcome) => return Ok(outcome),
                Decision::HasChildNodes(index, key) => match clear_below(connection, key).await? {
                    Below::Entry(descendant) => descendants.push(descendant),
                    Below::Foreign => return Ok(Outcome::TreeRule(index)),
                    Below::Nothing => clear_others(connection, commit, &snapshot, index).await?,
                },
                Decision::Allowed => {
                    if let Some(put) = commit.writes.iter().find(|it| matches!(it, Write::Put(..)))
                    {
                        let is_new = !snapshot.nodes.contains_key(put.key());
                        self.puts_create.store(is_new, Ordering::Relaxed);
                    }
                    let steps = plan().checked(&snapshot);
                    if let MultiOutcome::Applied(applied) = multi::send(connection, &steps).await? {
                        return Ok(Outcome::Committed(applied));
                    }
                }
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "other clients keep changing the keys"))
    }
}

/// `None` if someone has deleted the guards or the session's znode.
async fn read(
    connection: &Connection,
    commit: &Commit,
    descendants: &[Key],
) -> Result<Option<Snapshot>> {
    let layout = &connection.layout;
    let tested = commit.conditions.iter().map(|condition| condition.key());
    let mut keys: BTreeSet<Key> =
        tested.chain(commit.writes.iter().map(Write::key)).cloned().collect();
    let guards = keys.iter().map(|key| guard_of(layout, key));
    let guards: BTreeSet<String> = guards.chain([layout.home.clone()]).collect();
    let puts = commit.writes.iter().filter(|write| write.value().is_some());
    keys.extend(
        puts.flat_map(|put| layout.ancestors(put.key())).chain(descendants.iter().cloned()),
    );

    let session_node = guards::session_node(connection);
    let own = guards.iter().chain([&session_node]).map(String::as_str);
    let paths: Vec<&str> = keys.iter().map(Key::as_str).chain(own).collect();
    let synced = connection.sync();
    let mut nodes = connection.nodes(paths).await?.into_iter();
    synced.await?;

    let found = keys.into_iter().zip(&mut nodes).filter_map(|(key, node)| Some((key, node?)));
    let found = found.collect();
    let versions: Option<Vec<i32>> = nodes.map(|node| Some(node?.stat.version)).collect();
    Ok(versions.map(|it| Snapshot { nodes: found, guards: guards.into_iter().zip(it).collect() }))
}

fn decide<'a>(connection: &Connection, commit: &'a Commit, snapshot: &Snapshot) -> Decision<'a> {
    let session = layout::session_id(connection.client.session_id().0);
    let entry = |key: &Key| snapshot.nodes.get(key)?.entry(key);
    let mut conditions = commit.conditions.iter();
    if let Some(index) = conditions.position(|it| !it.holds(entry(it.key()).as_ref(), session)) {
        return Decision::Refused(Outcome::ConditionFailed(index));
    }
    for (index, write) in commit.writes.iter().enumerate() {
        let key = write.key();
        let is_ephemeral = |key: &Key| entry(key).is_some_and(|entry| entry.is_ephemeral());
        let has_descendants = |key: &Key| {
            needs_child_check(write, snapshot)
                && snapshot.nodes.keys().any(|it| it.is_below(key) && entry(it).is_some())
        };
        if write.breaks_tree_rule(is_ephemeral, has_descendants) {
            return Decision::Refused(Outcome::TreeRule(index));
        }
        if needs_child_check(write, snapshot) {
            return Decision::HasChildNodes(index, key);
        }
    }
    Decision::Allowed
}

fn needs_child_check(write: &Write, snapshot: &Snapshot) -> bool {
    write.needs_leaf() && snapshot.nodes.get(write.key()).is_some_and(|it| it.stat.num_children > 0)
}

enum Below {
    Nothing,
    Entry(Key),
    /// A znode that is no key, so not ours to delete.
    Foreign,
}

/// Looks for a descendant. If there is none, removes the empty directories below the key.
async fn clear_below(connection: &Connection, key: &Key) -> Result<Below> {
    let mut walk = Walk::below(key);
    let mut directories = Vec::new();
    while let Some(page) = walk.page(connection).await? {
        for (key, node) in page {
            if !layout::is_directory(&node.stat) {
                return Ok(Below::Entry(key));
            }
            directories.push(key);
        }
    }
    if walk.met_foreign() {
        return Ok(Below::Foreign);
    }
    directory_cleanup::remove_directories(
        connection,
        directories,
        directory_cleanup::Removable::All,
    )
    .await?;
    Ok(Below::Nothing)
}

/// Also removes the empty directories below the later writes, so that a commit with many such keys
/// does not use up its attempts.
async fn clear_others(
    connection: &Connection,
    commit: &Commit,
    snapshot: &Snapshot,
    cleared: usize,
) -> Result<()> {
    for write in &commit.writes[cleared + 1..] {
        if needs_child_check(write, snapshot) {
            clear_below(connection, write.key()).await?;
        }
    }
    Ok(())
}
