//! Copies nodes from a ZooKeeper to the gateways' store.

use rollkeep::{Client, Error, ErrorKind, Result};

use super::{
    connection::ZooKeeper,
    report::{Problem, ProblemKind, Report},
    scan::Scan,
};
use crate::{
    journal::StoppedStore,
    tree::{Node, Tree, is_supported, path},
    wire::{AclEntry, Zxid},
};

/// How far the gateway's zxid starts above the highest one in the source's nodes. The source's own
/// zxid is higher than that one: sessions use zxids, and each election adds 2^32. This leaves room
/// for 65,536 elections since the last write.
const ZXID_MARGIN: i64 = 1 << 48;

/// Copies the persistent nodes of a ZooKeeper, with their ACLs, `Stat`s and sequence counters, into
/// the gateways' store. Then loads the copy, and compares it with a second read of the source.
///
/// ZooKeeper does not tell its clients which nodes are containers or have a TTL, so those become
/// persistent. The keys that Rollkeep stored with a time to live keep it.
///
/// This fails if a gateway serves, or if the store already has nodes.
///
/// # Cancel safety
///
/// The store gets either all the nodes or none.
pub async fn from_zookeeper(source: &ZooKeeper, client: &Client) -> Result<Report> {
    let store = StoppedStore::open(client).await?;
    let report = copy(source, &store).await;
    // If this fails, the leadership ends with the client's session.
    let _ = store.close().await;
    report
}

/// Reads a ZooKeeper, and reports what [`from_zookeeper`] would copy and what it would miss.
pub async fn dry_run(source: &ZooKeeper) -> Result<Report> {
    Ok(report(&Scan::of(source).await?, Vec::new()))
}

async fn copy(source: &ZooKeeper, store: &StoppedStore) -> Result<Report> {
    let first = Scan::of(source).await?;
    let zxid = first.zxid.0.checked_add(ZXID_MARGIN).map(Zxid);
    let zxid = zxid.ok_or_else(|| Error::new(ErrorKind::Store, "the source's zxid is too high"))?;
    tracing::info!(nodes = first.nodes.len(), "read ZooKeeper's nodes");
    store.replace(Tree::from_nodes(first.nodes.clone(), zxid)?).await?;
    tracing::info!(%zxid, "stored the copy");
    let changed = check(source, store, &first).await.map_err(|cause| {
        Error::new(cause.kind(), "the copy is stored, but its check failed").with_source(cause)
    })?;
    Ok(report(&first, changed))
}

/// Fails if the store does not give back what was read. Returns the nodes in which the stored copy
/// differs from the source as it is now.
async fn check(source: &ZooKeeper, store: &StoppedStore, first: &Scan) -> Result<Vec<Problem>> {
    let stored = store.load().await?;
    for (path, node) in &first.nodes {
        if !stored.node(path).is_some_and(|it| it.pzxid == node.pzxid && is_same(it, node)) {
            let message = format!("the store gave back {path} with other content");
            return Err(Error::new(ErrorKind::Store, message));
        }
    }
    let second = Scan::of(source).await?;
    let differing = second.nodes.iter().filter_map(|(path, node)| {
        (!stored.node(path).is_some_and(|it| is_same(it, node))).then_some(path)
    });
    let gone = first.nodes.keys().filter(|path| !second.nodes.contains_key(*path));
    let changed = differing.chain(gone).filter(|path| source.covers(path));
    Ok(changed.map(|path| ProblemKind::Changed.at(path)).collect())
}

/// Ignores the two fields that change when an ephemeral child is deleted.
fn is_same(one: &Node, other: &Node) -> bool {
    *one == Node { children: one.children, pzxid: one.pzxid, ..other.clone() }
}

fn report(scan: &Scan, mut problems: Vec<Problem>) -> Report {
    problems.extend(scan.unreadable.iter().map(|path| ProblemKind::Unreadable.at(path)));
    for (path, node) in &scan.nodes {
        let findings = [
            (ProblemKind::MaskedAcl, node.acl.0.iter().any(is_masked)),
            (ProblemKind::UnmatchedAcl, !node.acl.0.iter().all(is_supported)),
            (ProblemKind::Quota, path == path::QUOTA && node.children > 0),
        ];
        problems.extend(findings.iter().filter(|(_, found)| *found).map(|(kind, _)| kind.at(path)));
    }
    let nodes = scan.nodes.keys().filter(|path| !path::is_built_in(path)).count();
    Report::new(nodes, scan.ephemerals, problems)
}

fn is_masked(entry: &AclEntry) -> bool {
    entry.scheme == "digest" && entry.id.ends_with(":x")
}
