//! Finds a version that is at least as high as any that a key in the namespace has had.

use rollkeep_api::{Access, Error, ErrorKind, Key, Result, Version};
use zookeeper_client::Stat;

use crate::{
    connection::Connection,
    guards, layout,
    listing::{PAGE_NODES, PAGE_PARENTS},
};

/// The most znodes that a session reads before it tries a write instead.
const SHORT_WALK: usize = 10_000;

/// One write tells the latest zxid, and otherwise the whole namespace has to be read. So a read-only
/// session does write if the namespace is large or has znodes that it may not read. An export of one
/// subtree would otherwise fail because of keys that are not in it.
pub(crate) async fn latest_version(connection: &Connection, access: Access) -> Result<Version> {
    if let Some(stat) = guards::stamp(connection, access).await? {
        return Ok(layout::version(stat.mzxid));
    }
    let zxid = match highest_zxid(connection, SHORT_WALK).await {
        Err(error) if is_refusal(&error) => match zxid_of_write(connection).await? {
            Some(zxid) => zxid,
            None => highest_zxid(connection, usize::MAX).await?,
        },
        result => result?,
    };
    Ok(layout::version(zxid))
}

/// Creates the session's znode and writes it. Returns `None` if it may not.
async fn zxid_of_write(connection: &Connection) -> Result<Option<i64>> {
    // Guards that are created with a reader's digest would shut the writers out.
    let layout = &connection.layout;
    if layout.is_protected && connection.stats(&[&layout.home]).await?.pop().flatten().is_none() {
        return Ok(None);
    }
    match guards::install(connection).await {
        Ok(()) => Ok(guards::stamp(connection, Access::ReadWrite).await?.map(|stat| stat.mzxid)),
        Err(error) if is_refusal(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Denied | ErrorKind::Store)
}

/// Reads the `Stat` of every znode in the namespace. A znode that was deleted has left a higher
/// number in the `pzxid` of its nearest ancestor that still exists.
///
/// Fails with `Store` if there are more than `most` znodes.
async fn highest_zxid(connection: &Connection, most: usize) -> Result<i64> {
    connection.sync().await?;
    let root = &connection.layout.root;
    let (mut highest, mut parents, mut listed) = (0, vec![root.clone()], 0);
    let mut found = 0;
    while listed < parents.len() {
        let next = parents.len().min(listed + PAGE_PARENTS);
        let children = connection.children(&parents[listed..next]).await?;
        let children: Vec<Key> = children.into_iter().flatten().collect();
        if listed == 0 {
            found = children.len();
        }
        listed = next;
        for keys in children.chunks(PAGE_NODES) {
            for (key, stat) in keys.iter().zip(connection.stats(keys).await?) {
                let Some(stat) = stat else { continue };
                // Children are counted before their names are asked for, as that reply can be huge.
                found += usize::try_from(stat.num_children).unwrap_or(0);
                highest = highest.max(last_change(&stat));
                parents.extend((stat.num_children > 0).then(|| key.clone()));
            }
            if found > most {
                return Err(Error::new(ErrorKind::Store, "the namespace has too many znodes"));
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
