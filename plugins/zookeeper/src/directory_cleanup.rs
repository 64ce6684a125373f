//! Removes the directories that Rollkeep made and that hold nothing any more.
//!
//! Container znodes would go by themselves, but also with a value that was put on them.

use std::{collections::BTreeSet, mem, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use rollkeep_api::{Error, ErrorKind, Key, Result};
use tokio::time::{Instant, interval_at, sleep};

use crate::{
    access,
    cleanup_queue::Chores,
    connection::{Connection, Link},
    error::{self, DriverError},
    guards::{self, GUARDS, guard_of},
    layout::is_empty_directory,
    listing::{PAGE_NODES, Walk},
    multi::{self, ANY, Answer, Step},
};

/// Long enough for a busy lock to keep its directory between two holders.
const DELAY: Duration = Duration::from_secs(1);
/// About this often, one of a namespace's sessions looks for what crashed clients left.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const REMOVALS: usize = 32;

/// A session's janitor.
pub(crate) async fn run(link: &Link, chores: &Chores) {
    let mut sweeps = interval_at(Instant::now() + SWEEP_INTERVAL, SWEEP_INTERVAL);
    loop {
        let round = async {
            tokio::select! {
                () = chores.added.notified() => sleep(DELAY).await,
                _ = sweeps.tick() => sweep(&*link.line().await?, chores).await?,
            }
            remove_queued(&*link.line().await?, chores).await
        };
        if let Err(error) = round.await {
            tracing::debug!(%error, "empty directories were left for later");
        }
    }
}

/// Removes the queued directories that are empty, and then their parents that have become empty.
async fn remove_queued(connection: &Connection, chores: &Chores) -> Result<()> {
    let mut suspects = chores.start_batch();
    while !suspects.is_empty() {
        let inside = mem::take(&mut suspects).into_iter();
        let inside = inside.filter(|key| key.is_below(&connection.layout.root)).collect();
        let removed = remove_directories(connection, inside, Whose::Ours).await?;
        suspects.extend(removed.iter().filter_map(Key::parent));
    }
    chores.finish_batch();
    Ok(())
}

async fn sweep(connection: &Connection, chores: &Chores) -> Result<()> {
    let home = connection.client.check_stat(&connection.layout.home).await;
    let children = home.map_err(error::of_read)?.map_or(0, |it| it.num_children.unsigned_abs());
    let sessions = children.saturating_sub(GUARDS).max(1);
    if fastrand::u32(..sessions) == 0 {
        let mut walk = Walk::below(&connection.layout.root);
        while walk.entries(connection, chores).await?.is_some() {}
    }
    Ok(())
}

/// Removes the session's ephemeral znodes and the directories that held them. The last session to
/// leave also removes the guards, and the namespace if it is empty.
pub(crate) async fn leave(connection: &Connection, chores: &Chores) -> Result<()> {
    let layout = &connection.layout;
    let owned = connection.client.list_ephemerals("/").await.map_err(error::of_read)?;
    for paths in owned.chunks(PAGE_NODES) {
        let keys: Vec<Key> = paths.iter().filter_map(|path| layout.key(path)).collect();
        keys.iter().for_each(|key| chores.note_gone(key));
        delete_owned(connection, &keys).await?;
    }
    remove_queued(connection, chores).await?;
    multi::send(connection, &[Step::Delete(guards::seat(connection), ANY)]).await?;
    let Some(kept) = kept_path(connection).await? else { return Ok(()) };
    if guards::uninstall(connection).await? {
        let mut path = layout.home.as_str();
        while let Some((parent, _)) = path.rsplit_once('/').filter(|it| it.0.len() > kept.len()) {
            if !is_removable(connection, parent, Whose::Ours).await? {
                break;
            }
            multi::send(connection, &[Step::Delete(parent.to_owned(), 0)]).await?;
            path = parent;
        }
    }
    Ok(())
}

/// The path below which the last session may remove everything, or `None` if the guards must stay.
/// Some protected znode has to remain, since its ACL is what refuses a wrong digest at connect.
async fn kept_path(connection: &Connection) -> Result<Option<String>> {
    if !connection.layout.is_protected {
        return Ok(Some(String::new()));
    }
    let Some(parent) = connection.layout.root.ancestors().next() else { return Ok(None) };
    let (acl, _) = connection.client.get_acl(parent.as_str()).await.map_err(error::of_read)?;
    Ok(acl.iter().all(|entry| entry.scheme() == "digest").then(|| parent.to_string()))
}

/// Deletes those of the keys that are still the session's. Where another client gets in between,
/// they are left for the end of the session.
async fn delete_owned(connection: &Connection, keys: &[Key]) -> Result<()> {
    let guards: BTreeSet<String> = keys.iter().map(|it| guard_of(&connection.layout, it)).collect();
    let mut steps = Vec::new();
    for (path, guard) in guards.iter().zip(connection.nodes(&guards).await?) {
        steps.push(Step::Check(path.clone(), guard.map_or(0, |guard| guard.stat.version)));
    }
    let stats: Vec<_> = keys.iter().map(|key| connection.client.check_stat(key.as_str())).collect();
    for (key, stat) in keys.iter().zip(stats) {
        let owner = stat.await.map_err(error::of_read)?.map(|stat| stat.ephemeral_owner);
        if owner == Some(connection.client.session_id().0) {
            steps.push(Step::Delete(key.to_string(), ANY));
        }
    }
    multi::send(connection, &steps).await.map(drop)
}

/// Which empty directories may be removed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Whose {
    /// Those that Rollkeep made. Another program may rely on its own.
    Ours,
    Anyones,
}

/// Removes those of the znodes that are empty directories, the deepest first, and gives them.
pub(crate) async fn remove_directories(
    connection: &Connection,
    mut keys: Vec<Key>,
    whose: Whose,
) -> Result<Vec<Key>> {
    let depth = |key: &Key| key.segments().count();
    keys.sort_by_cached_key(depth);
    let levels: Vec<Vec<Key>> = keys.chunk_by(|a, b| depth(a) == depth(b)).map(Vec::from).collect();
    let mut removed = Vec::new();
    for level in levels.into_iter().rev() {
        let removals = stream::iter(level).map(|key| remove_directory(connection, key, whose));
        let gone: Vec<_> = removals.buffer_unordered(REMOVALS).try_collect().await?;
        removed.extend(gone.into_iter().flatten());
    }
    Ok(removed)
}

async fn remove_directory(connection: &Connection, key: Key, whose: Whose) -> Result<Option<Key>> {
    // The guard is read first, and keeps an entry that replaces the directory from being deleted.
    let guard = guard_of(&connection.layout, &key);
    let pinned = connection.client.check_stat(&guard);
    if !is_removable(connection, key.as_str(), whose).await? {
        return Ok(None);
    }
    let version = pinned.await.map_err(error::of_read)?.map_or(0, |stat| stat.version);
    let steps = [Step::Check(guard, version), Step::Delete(key.to_string(), 0)];
    match multi::send(connection, &steps).await.map_err(Error::unknown_as_unavailable) {
        // One directory that may not be deleted must not hold up the others.
        Err(error) if error.kind() == ErrorKind::Denied && whose == Whose::Ours => Ok(None),
        answer => Ok(matches!(answer?, Answer::Applied(_)).then_some(key)),
    }
}

async fn is_removable(connection: &Connection, path: &str, whose: Whose) -> Result<bool> {
    match connection.client.get_acl(path).await {
        Ok((acl, stat)) => Ok(is_empty_directory(&stat)
            && (whose == Whose::Anyones || acl.iter().any(access::is_directory_mark))),
        Err(DriverError::NoNode | DriverError::NoAuth) => Ok(false),
        Err(cause) => Err(error::of_read(cause)),
    }
}
