//! Converts between the records of the ZooKeeper driver and the gateway's own.

use std::sync::Arc;

use rollkeep_ensemble::zookeeper::TTL_MARK;
use zookeeper_client::{self as driver, AuthId, Permission};

use crate::{
    tree::{Acl, Node, NodeKind},
    wire::{AclEntry, Permissions, Zxid},
};

const RIGHTS: [(Permissions, Permission); 5] = [
    (Permissions::READ, Permission::READ),
    (Permissions::WRITE, Permission::WRITE),
    (Permissions::CREATE, Permission::CREATE),
    (Permissions::DELETE, Permission::DELETE),
    (Permissions::ADMIN, Permission::ADMIN),
];

/// A node with this content. It is persistent, unless its ACL records a TTL.
pub(super) fn node(data: Vec<u8>, acl: &[driver::Acl], stat: &driver::Stat) -> Node {
    Node {
        data: Some(data.into()),
        acl: Arc::new(own_acl(acl)),
        kind: acl.iter().find_map(recorded_ttl).unwrap_or(NodeKind::Persistent),
        czxid: Zxid(stat.czxid),
        mzxid: Zxid(stat.mzxid),
        pzxid: Zxid(stat.pzxid),
        ctime: stat.ctime,
        mtime: stat.mtime,
        version: stat.version,
        aversion: stat.aversion,
        creates: creates(stat.cversion, stat.num_children),
        children: stat.num_children,
    }
}

fn recorded_ttl(entry: &driver::Acl) -> Option<NodeKind> {
    let (user, _) = entry.id().split_once(':').filter(|_| entry.scheme() == "digest")?;
    Some(NodeKind::Ttl { millis: user.strip_prefix(TTL_MARK)?.parse().ok()? })
}

pub(super) fn own_acl(acl: &[driver::Acl]) -> Acl {
    let convert = |entry: &driver::Acl| {
        let granted = RIGHTS.iter().filter(|(_, right)| entry.permission().has(*right));
        let permissions = Permissions(granted.fold(0, |bits, (right, _)| bits | right.0));
        AclEntry { permissions, scheme: entry.scheme().to_owned(), id: entry.id().to_owned() }
    };
    Acl(acl.iter().map(convert).collect())
}

pub(super) fn driver_acl(acl: &Acl) -> Vec<driver::Acl> {
    let convert = |entry: &AclEntry| {
        let granted = RIGHTS.iter().filter(|(right, _)| entry.permissions.overlap(*right));
        let permission = granted.fold(Permission::NONE, |all, (_, right)| all | *right);
        driver::Acl::new(permission, AuthId::new(&entry.scheme, &entry.id))
    };
    acl.0.iter().map(convert).collect()
}

/// A node's data, where null is empty.
pub(super) fn data(node: &Node) -> &[u8] {
    node.data.as_deref().unwrap_or_default()
}

/// ZooKeeper shows `cversion` as twice the creates less the children. That number overflows long
/// before the count of creates does, so it is read as unsigned.
fn creates(cversion: i32, children: i32) -> i32 {
    (cversion.wrapping_add(children).cast_unsigned() / 2).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sequence_counter_is_recovered_after_cversion_has_overflowed() {
        for (count, children) in [(0, 1), (7, 2), (1 << 30, 0), (i32::MAX, 5)] {
            assert_eq!(creates(count.wrapping_mul(2).wrapping_sub(children), children), count);
        }
    }
}
