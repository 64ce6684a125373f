//! Reads the nodes of a ZooKeeper, many at a time.

use std::collections::BTreeMap;

use futures::{StreamExt, stream::FuturesUnordered};
use rollkeep::Result;
use zookeeper_client as driver;

use super::{
    connection::{NODES_IN_FLIGHT, ZooKeeper, failure},
    records,
};
use crate::{
    tree::{Node, path},
    wire::Zxid,
};

/// One reading of the covered nodes and their ancestors. It is not a snapshot of one instant.
#[derive(Default)]
pub(super) struct Scan {
    /// The persistent nodes, by path. Their counts of children are the source's.
    pub(super) nodes: BTreeMap<String, Node>,
    pub(super) unreadable: Vec<String>,
    pub(super) ephemerals: usize,
    /// The highest zxid in any `Stat` that was read.
    pub(super) zxid: Zxid,
}

enum Found {
    Persistent { node: Node, children: Vec<String> },
    Ephemeral { mzxid: Zxid },
    Unreadable,
}

impl Scan {
    pub(super) async fn of(source: &ZooKeeper) -> Result<Self> {
        // The member that answers may be behind its leader.
        let synced = source.driver.sync(path::ROOT).await;
        synced.map_err(|cause| failure("sync", path::ROOT, cause))?;

        let mut scan = Self::default();
        let required: Vec<&str> = source.ancestors().chain([source.top.as_str()]).collect();
        let mut waiting: Vec<String> = required.iter().map(|&path| path.to_owned()).collect();
        let mut reading = FuturesUnordered::new();
        loop {
            let room = NODES_IN_FLIGHT - reading.len();
            for path in waiting.drain(waiting.len().saturating_sub(room)..) {
                reading.push(async move { (read(source, &path).await, path) });
            }
            let Some((found, path)) = reading.next().await else { return Ok(scan) };
            let is_required = required.contains(&path.as_str());
            match found {
                Ok(Found::Persistent { node, children }) => {
                    // The gateway's own `/zookeeper/config` must stay empty.
                    waiting.extend(children.into_iter().filter(|child| child != path::CONFIG));
                    scan.zxid = scan.zxid.max(node.mzxid).max(node.pzxid);
                    scan.nodes.insert(path, node);
                }
                Ok(Found::Ephemeral { mzxid }) => {
                    scan.zxid = scan.zxid.max(mzxid);
                    scan.ephemerals += 1;
                }
                Ok(Found::Unreadable) if is_required => {
                    return Err(failure("read", &path, driver::Error::NoAuth));
                }
                Ok(Found::Unreadable) => scan.unreadable.push(path),
                Err(driver::Error::NoNode) if !is_required => {}
                Err(cause) => return Err(failure("read", &path, cause)),
            }
        }
    }
}

async fn read(source: &ZooKeeper, path: &str) -> Result<Found, driver::Error> {
    match read_permitted(source, path).await {
        // Older servers tell anyone whether a node is ephemeral, and then nothing is missed.
        Err(driver::Error::NoAuth) => Ok(match source.driver.check_stat(path).await {
            Ok(Some(stat)) if stat.ephemeral_owner != 0 => {
                Found::Ephemeral { mzxid: Zxid(stat.mzxid) }
            }
            _ => Found::Unreadable,
        }),
        other => other,
    }
}

async fn read_permitted(source: &ZooKeeper, path: &str) -> Result<Found, driver::Error> {
    let driver = &source.driver;
    let ((data, stat), (acl, _)) = tokio::try_join!(driver.get_data(path), driver.get_acl(path))?;
    if stat.ephemeral_owner != 0 {
        return Ok(Found::Ephemeral { mzxid: Zxid(stat.mzxid) });
    }
    let descends = stat.num_children > 0 && source.covers(path) && path != path::QUOTA;
    let names = if descends { driver.list_children(path).await? } else { Vec::new() };
    let prefix = path.trim_end_matches('/');
    let children = names.iter().map(|name| format!("{prefix}/{name}")).collect();
    Ok(Found::Persistent { node: records::node(data, &acl, &stat), children })
}
