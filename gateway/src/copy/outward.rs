//! Copies nodes from the gateways' store to a ZooKeeper.

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{Client, Error, ErrorKind, Result};
use zookeeper_client::{self as driver, Acls, AuthId, CreateMode, Permission};

use super::{
    connection::{NODES_IN_FLIGHT, ZooKeeper, failure},
    records::{data, driver_acl, own_acl},
    report::{Problem, ProblemKind, Report},
};
use crate::{
    journal::StoppedStore,
    tree::{Acl, Node, NodeKind, Tree, path},
    wire::{MAX_REQUEST_BYTES, Permissions},
};

const SEQUENCE_DIGITS: usize = 10;

/// Copies the gateways' nodes, with their data and ACLs, to a ZooKeeper. Containers and TTL nodes
/// keep their kind. `Stat`s and sequence counters start again.
///
/// This fails if a gateway serves, or if the ZooKeeper has one of the nodes. If the ZooKeeper
/// refuses a node, those that were already created are deleted again.
///
/// # Cancel safety
///
/// A cancelled copy leaves the nodes that it has created. Those with children may still grant every
/// right to the copy's account, or to anyone if it has none.
pub async fn to_zookeeper(client: &Client, target: &ZooKeeper) -> Result<Report> {
    // The leadership is held to the end, so that no gateway changes the tree meanwhile.
    let store = StoppedStore::open(client).await?;
    let report = async { copy(&store.load().await?, target).await }.await;
    // If this fails, the leadership ends with the client's session.
    let _ = store.close().await;
    report
}

/// A node to write, and its path.
struct Planned<'t> {
    path: String,
    node: &'t Node,
}

async fn copy(tree: &Tree, target: &ZooKeeper) -> Result<Report> {
    let (mut new, mut built_in, mut ephemerals) = (Vec::new(), Vec::new(), 0);
    for (path, node) in tree.nodes().filter(|(path, _)| target.covers(path)) {
        match node.kind {
            NodeKind::Ephemeral(_) => ephemerals += 1,
            _ if path::is_built_in(&path) => built_in.push(Planned { path, node }),
            _ => new.push(Planned { path, node }),
        }
    }
    if new.is_empty() {
        let message = format!("the gateways have no persistent node at or below {}", target.top);
        return Err(Error::new(ErrorKind::ConditionFailed, message));
    }
    refuse_existing(target, &new).await?;
    let built_in = built_in_to_set(target, built_in).await?;
    for path in target.ancestors() {
        if let Some(node) = tree.node(path)
            && !exists(target, path).await?
        {
            new.push(Planned { path: path.to_owned(), node });
        }
    }
    new.sort_by_cached_key(Planned::depth);

    let mut problems = create_all(target, &new).await?;
    let unfinished = new.iter().filter(|planned| planned.is_finished_later()).chain(&built_in);
    let finishing = stream::iter(unfinished).map(|planned| planned.finish(target));
    finishing.buffer_unordered(NODES_IN_FLIGHT).try_collect::<()>().await.map_err(|cause| {
        let message = "all nodes were created, but some do not have their data or their final ACL";
        Error::new(cause.kind(), message).with_source(cause)
    })?;
    problems.extend(restarted_sequences(&new));
    Ok(Report::new(new.len(), ephemerals, problems))
}

/// Checks only the highest nodes, since a node that is absent has no descendants.
async fn refuse_existing(target: &ZooKeeper, new: &[Planned<'_>]) -> Result<()> {
    let paths: HashSet<&str> = new.iter().map(|planned| planned.path.as_str()).collect();
    let highest = new.iter().filter(|planned| !paths.contains(planned.parent()));
    let checks = stream::iter(highest).map(async |Planned { path, .. }| {
        if exists(target, path).await? { Err(would_overwrite(path)) } else { Ok(()) }
    });
    checks.buffered(NODES_IN_FLIGHT).try_collect().await
}

/// The built-in nodes, such as the root, that clients have changed and that the target lacks in that
/// form. Fails if the target's clients have changed the same node.
async fn built_in_to_set<'t>(
    target: &ZooKeeper,
    built_in: Vec<Planned<'t>>,
) -> Result<Vec<Planned<'t>>> {
    let untouched: (&[u8], &Acl) = (&[], &Acl::world(Permissions::ALL));
    let mut to_set = Vec::new();
    for planned in built_in {
        let (path, ours) = (&planned.path, (data(planned.node), &*planned.node.acl));
        // ZooKeeper lists its members in the config node.
        if ours == untouched || path == path::CONFIG {
            continue;
        }
        let read = tokio::try_join!(target.driver.get_data(path), target.driver.get_acl(path));
        let ((data, _), (acl, _)) = read.map_err(|cause| failure("read", path, cause))?;
        let theirs = (data.as_slice(), &own_acl(&acl));
        if theirs == untouched {
            to_set.push(planned);
        } else if theirs != ours {
            return Err(would_overwrite(path));
        }
    }
    Ok(to_set)
}

async fn exists(target: &ZooKeeper, path: &str) -> Result<bool> {
    match target.driver.check_stat(path).await {
        Ok(stat) => Ok(stat.is_some()),
        Err(driver::Error::NoAuth) => Ok(true),
        Err(cause) => Err(failure("read", path, cause)),
    }
}

fn would_overwrite(path: &str) -> Error {
    let message = format!("ZooKeeper already has {path}, and the copy never overwrites a node");
    Error::new(ErrorKind::ConditionFailed, message)
}

/// Creates the nodes, which are sorted by depth, one level after another. After a failure it waits
/// for the requests in flight, so that it knows what to delete.
async fn create_all(target: &ZooKeeper, new: &[Planned<'_>]) -> Result<Vec<Problem>> {
    let (mut created, mut problems, mut first_error) = (Vec::new(), Vec::new(), None);
    let has_failed = AtomicBool::new(false);
    for level in new.chunk_by(|one, next| one.depth() == next.depth()) {
        let mut results = stream::iter(level)
            .take_while(|_| ready(!has_failed.load(Ordering::Relaxed)))
            .map(async |planned| (planned.path.as_str(), planned.create(target).await))
            .buffered(NODES_IN_FLIGHT);
        while let Some((path, result)) = results.next().await {
            match result {
                Ok(problem) => {
                    created.push(path);
                    problems.extend(problem);
                }
                Err(cause) => {
                    has_failed.store(true, Ordering::Relaxed);
                    first_error.get_or_insert_with(|| failure("create", path, cause));
                }
            }
        }
    }
    let Some(cause) = first_error else { return Ok(problems) };
    // A create that got no answer may have been applied.
    let is_undone = delete_all(target, &created).await && cause.kind() != ErrorKind::Unavailable;
    let message = match is_undone {
        true => "nothing was copied",
        false => "the copy is incomplete, so delete its nodes from ZooKeeper before you try again",
    };
    Err(Error::new(cause.kind(), message).with_source(cause))
}

/// Deletes the last path first, and returns whether all are gone. The driver sends a request when
/// it is called, and ZooKeeper keeps that order.
async fn delete_all(target: &ZooKeeper, paths: &[&str]) -> bool {
    let deletes = stream::iter(paths.iter().rev()).map(|path| target.driver.delete(path, None));
    deletes.buffered(NODES_IN_FLIGHT).try_collect::<()>().await.is_ok()
}

/// ZooKeeper's counter in each copied node is the number of its children. Finds the nodes where a
/// child's name ends in that number or a higher one.
fn restarted_sequences(new: &[Planned<'_>]) -> Vec<Problem> {
    let mut parents: HashMap<&str, (usize, Option<usize>)> = HashMap::new();
    for planned in new {
        let (children, highest) = parents.entry(planned.parent()).or_default();
        *children += 1;
        *highest = planned.sequence_number().max(*highest);
    }
    let restarted = parents.iter().filter(|(_, (children, highest))| *highest >= Some(*children));
    restarted.map(|(path, _)| ProblemKind::SequenceRestarts.at(path)).collect()
}

impl Planned<'_> {
    fn depth(&self) -> usize {
        self.path.matches('/').count()
    }

    fn parent(&self) -> &str {
        path::parent(&self.path).unwrap_or(path::ROOT)
    }

    fn sequence_number(&self) -> Option<usize> {
        let digits = self.path.get(self.path.len().checked_sub(SEQUENCE_DIGITS)?..)?;
        digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
    }

    /// Whether the data needs a request of its own. Data that fitted a `setData` may be too long
    /// for a `create`, which also holds the ACL.
    fn is_data_set_later(&self) -> bool {
        path::is_built_in(&self.path) || self.node.data_length() > MAX_REQUEST_BYTES / 2
    }

    /// Whether the copy has more to do with the node after creating it.
    fn is_finished_later(&self) -> bool {
        let is_open = *self.node.acl == Acl::world(Permissions::ALL);
        self.is_data_set_later() || (self.node.children > 0 && !is_open)
    }

    async fn create(&self, target: &ZooKeeper) -> Result<Option<Problem>, driver::Error> {
        // The node's own entries are sent at once, so that an invalid one fails while the copy can
        // still be undone.
        let mut acl = driver_acl(&self.node.acl);
        if self.is_finished_later() {
            let copier = if target.has_account { AuthId::authed() } else { AuthId::anyone() };
            acl.push(driver::Acl::new(Permission::ALL, copier));
        }
        let data = if self.is_data_set_later() { &[] } else { data(self.node) };
        let persistent = CreateMode::Persistent.with_acls(Acls::new(&acl));
        let options = match self.node.kind {
            NodeKind::Container => CreateMode::Container.with_acls(Acls::new(&acl)),
            NodeKind::Ttl { millis } => persistent.clone().with_ttl(Duration::from_millis(millis)),
            NodeKind::Persistent | NodeKind::Ephemeral(_) => persistent.clone(),
        };
        match target.driver.create(&self.path, data, &options).await {
            Err(driver::Error::Unimplemented) if matches!(self.node.kind, NodeKind::Ttl { .. }) => {
                target.driver.create(&self.path, data, &persistent).await?;
                Ok(Some(ProblemKind::TtlLost.at(&self.path)))
            }
            created => created.map(|_| None),
        }
    }

    /// Sets the data if that is still to do, and then the node's own ACL.
    async fn finish(&self, target: &ZooKeeper) -> Result<()> {
        let (driver, path) = (&target.driver, &self.path);
        if self.is_data_set_later() {
            let set = driver.set_data(path, data(self.node), None).await;
            set.map_err(|cause| failure("set the data of", path, cause))?;
        }
        let set = driver.set_acl(path, &driver_acl(&self.node.acl), None).await;
        set.map(drop).map_err(|cause| failure("set the ACL of", path, cause))
    }
}
