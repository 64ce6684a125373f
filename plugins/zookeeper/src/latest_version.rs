//! Finds a version that is at least as high as any that a key in the namespace has had.

use rollkeep_api::{Key, Result, Version};
use rollkeep_ensemble::Access;
use zookeeper_client::Stat;

use crate::{
    connection::Connection,
    guards, layout,
    listing::{PAGE_NODES, PAGE_PARENTS},
};

pub(crate) async fn latest_version(connection: &Connection, access: Access) -> Result<Version> {
    let zxid = match guards::stamp(connection, access).await? {
        Some(stat) => stat.mzxid,
        None => highest_zxid(connection).await?,
    };
    Ok(layout::version(zxid))
}

/// Reads the `Stat` of every znode in the namespace. A znode that was deleted has left a higher
/// number in the `pzxid` of its nearest ancestor that still exists.
async fn highest_zxid(connection: &Connection) -> Result<i64> {
    connection.sync().await?;
    let root = &connection.layout.root;
    let (mut highest, mut parents, mut listed) = (0, vec![root.clone()], 0);
    while listed < parents.len() {
        let next = parents.len().min(listed + PAGE_PARENTS);
        let children = connection.children(&parents[listed..next]).await?;
        let children: Vec<Key> = children.into_iter().flatten().collect();
        listed = next;
        for keys in children.chunks(PAGE_NODES) {
            for (key, stat) in keys.iter().zip(connection.stats(keys).await?) {
                let Some(stat) = stat else { continue };
                highest = highest.max(last_change(&stat));
                parents.extend((stat.num_children > 0).then(|| key.clone()));
            }
        }
    }
    // Read again, each after its children, for the znodes that were deleted during the walk.
    let below_root: Vec<Key> = parents.into_iter().skip(1).rev().collect();
    for keys in below_root.chunks(PAGE_NODES) {
        let stats = connection.stats(keys).await?;
        highest = stats.iter().flatten().map(last_change).fold(highest, i64::max);
    }
    for key in std::iter::successors(Some(root.clone()), Key::parent) {
        if let Some(stat) = connection.stats(&[key]).await?.pop().flatten() {
            return Ok(highest.max(last_change(&stat)));
        }
    }
    Ok(highest)
}

fn last_change(stat: &Stat) -> i64 {
    stat.mzxid.max(stat.pzxid)
}
