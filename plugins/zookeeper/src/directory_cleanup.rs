//! Removes the directories that Rollkeep created and that have become empty.
//!
//! Container znodes are not used, because the server removes one even if a value was put on it.

use std::{collections::BTreeSet, future::pending, mem, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use rollkeep_api::{Error, ErrorKind, Key, Result};
use tokio::time::{Instant, interval_at, sleep};

use crate::{
    access,
    cleanup_queue::CleanupQueue,
    connection::{ClusterConnection, Connection},
    error::{self, DriverError},
    guards::{self, GUARDS, guard_of},
    layout::is_empty_directory,
    listing::{PAGE_NODES, Walk},
    multi::{self, ANY, MultiOutcome, Step},
};

/// The delay before a queued directory is checked. It lets a busy lock keep its directory between
/// two holders.
const DELAY: Duration = Duration::from_secs(1);
/// About this often, one of a namespace's sessions looks for what crashed clients left.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const REMOVALS: usize = 32;

/// The task that removes empty directories for one session.
pub(crate) async fn run(cluster: &ClusterConnection, cleanup: &CleanupQueue) {
    if !cleanup.is_enabled {
        return pending().await;
    }
    let mut sweeps = interval_at(Instant::now() + SWEEP_INTERVAL, SWEEP_INTERVAL);
    loop {
        let round = async {
            tokio::select! {
                () = cleanup.added.notified() => sleep(DELAY).await,
                _ = sweeps.tick() => sweep(&*cluster.connection().await?, cleanup).await?,
            }
            remove_queued(&*cluster.connection().await?, cleanup).await
        };
        if let Err(error) = round.await {
            tracing::debug!(%error, "empty directories were left for later");
        }
    }
}

/// Removes the queued directories that are empty, and then their parents that have become empty.
async fn remove_queued(connection: &Connection, cleanup: &CleanupQueue) -> Result<()> {
    let mut candidates = cleanup.start_batch();
    while !candidates.is_empty() {
        let inside = mem::take(&mut candidates).into_iter();
        let inside = inside.filter(|key| key.is_below(&connection.layout.root)).collect();
        let removed = remove_directories(connection, inside, Removable::Ours).await?;
        candidates.extend(removed.iter().filter_map(Key::parent));
    }
    cleanup.finish_batch();
    Ok(())
}

async fn sweep(connection: &Connection, cleanup: &CleanupQueue) -> Result<()> {
    let home = connection.client.check_stat(&connection.layout.home).await;
    let children = home.map_err(error::of_read)?.map_or(0, |it| it.num_children.unsigned_abs());
    let sessions = children.saturating_sub(GUARDS).max(1);
    if fastrand::u32(..sessions) == 0 {
        let mut walk = Walk::below(&connection.layout.root);
        while walk.entries(connection, cleanup).await?.is_some() {}
    }
    Ok(())
}

/// Removes the session's ephemeral znodes and the directories that held them. The last session to
/// leave also removes the guards, and the namespace if it is empty.
pub(crate) async fn clean_up_on_close(
    connection: &Connection,
    cleanup: &CleanupQueue,
) -> Result<()> {
    if !cleanup.is_enabled {
        return Ok(());
    }
    let layout = &connection.layout;
    let owned = connection.client.list_ephemerals("/").await.map_err(error::of_read)?;
    for paths in owned.chunks(PAGE_NODES) {
        let keys: Vec<Key> = paths.iter().filter_map(|path| layout.key(path)).collect();
        keys.iter().for_each(|key| cleanup.note_gone(key));
        delete_owned(connection, &keys).await?;
    }
    remove_queued(connection, cleanup).await?;
    multi::send(connection, &[Step::Delete(guards::session_node(connection), ANY)]).await?;
    let Some(kept) = kept_path(connection).await? else { return Ok(()) };
    if guards::uninstall(connection).await? {
        let mut path = layout.home.as_str();
        while let Some((parent, _)) = path.rsplit_once('/').filter(|it| it.0.len() > kept.len()) {
            if !is_removable(connection, parent, Removable::Ours).await? {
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

/// Deletes those of the keys that the session still owns. If another client changes one at the same
/// time, the keys are left for the server to delete when the session ends.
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
pub(crate) enum Removable {
    /// Those that Rollkeep made. Another program may rely on its own.
    Ours,
    All,
}

/// Removes those of the znodes that are empty directories, the deepest first, and returns their
/// keys.
pub(crate) async fn remove_directories(
    connection: &Connection,
    mut keys: Vec<Key>,
    removable: Removable,
) -> Result<Vec<Key>> {
    let depth = |key: &Key| key.segments().count();
    keys.sort_by_cached_key(depth);
    let levels: Vec<Vec<Key>> = keys.chunk_by(|a, b| depth(a) == depth(b)).map(Vec::from).collect();
    let mut removed = Vec::new();
    for level in levels.into_iter().rev() {
        let removals = stream::iter(level).map(|key| remove_directory(connection, key, removable));
        let gone: Vec<_> = removals.buffer_unordered(REMOVALS).try_collect().await?;
        removed.extend(gone.into_iter().flatten());
    }
    Ok(removed)
}

async fn remove_directory(
    connection: &Connection,
    key: Key,
    removable: Removable,
) -> Result<Option<Key>> {
    // The guard is read first, and keeps an entry that replaces the directory from being deleted.
    let guard = guard_of(&connection.layout, &key);
    let pinned = connection.client.check_stat(&guard);
    if !is_removable(connection, key.as_str(), removable).await? {
        return Ok(None);
    }
    let version = pinned.await.map_err(error::of_read)?.map_or(0, |stat| stat.version);
    let steps = [Step::Check(guard, version), Step::Delete(key.to_string(), 0)];
    match multi::send(connection, &steps).await.map_err(Error::unknown_as_unavailable) {
        // One directory that may not be deleted must not hold up the others.
        Err(error) if error.kind() == ErrorKind::Denied && removable == Removable::Ours => Ok(None),
        outcome => Ok(matches!(outcome?, MultiOutcome::Applied(_)).then_some(key)),
    }
}

async fn is_removable(connection: &Connection, path: &str, removable: Removable) -> Result<bool> {
    match connection.client.get_acl(path).await {
        Ok((acl, stat)) => Ok(is_empty_directory(&stat)
            && (removable == Removable::All || acl.iter().any(access::is_directory_mark))),
        Err(DriverError::NoNode | DriverError::NoAuth) => Ok(false),
        Err(cause) => Err(error::of_read(cause)),
    }
}
