//! Pins the order of the fields and variants in format 1.
//!
//! The fixture cannot do that alone, because many neighbouring fields have equal values in it. Here
//! each field has a value of its own. A small signed number is stored as twice its value.

use std::{sync::Arc, time::Duration};

use serde::Serialize;

use crate::{
    journal::layout::{self, Blob, EntryNumber, EntryTimes, Head, JournalEntry, Manifest},
    tree::{Acl, Change, Node, NodeKey, NodeKind, ZkSession},
    wire::{Password, Permissions, ZkSessionId, Zxid},
};

const KEY: &[u8] = b"\x04/a\0b";
const DATA: &[u8] = b"\x01\x02hi";
const ACL: &[u8] = b"\x01\x02\x05world\x06anyone";
const SESSION: &[u8] = b"\x04\x05password-16bytes";

#[test]
fn each_kind_of_change_has_its_released_bytes() {
    let (key, id) = (|| NodeKey::of("/a/b"), ZkSessionId(9));
    let data = || Some(Arc::from(b"hi".as_slice()));
    let acl = || Arc::new(Acl::world(Permissions::READ));
    let node = Box::new(Node {
        data: data(),
        acl: acl(),
        kind: NodeKind::Persistent,
        czxid: Zxid(1),
        mzxid: Zxid(2),
        pzxid: Zxid(3),
        ctime: 4,
        mtime: 5,
        version: 6,
        aversion: 7,
        creates: 8,
        children: 9,
    });
    let numbers = [2, 4, 6, 8, 10, 12, 14, 16, 18];
    check(Change::Created { key: key(), node }, &[&[0], KEY, DATA, ACL, &[0], &numbers]);
    check(Change::Deleted { key: key() }, &[&[1], KEY]);
    check(
        Change::DataSet { key: key(), data: data(), version: 1, mzxid: Zxid(2), mtime: 3 },
        &[&[2], KEY, DATA, &[2, 4, 6]],
    );
    check(Change::AclSet { key: key(), acl: acl(), aversion: 1 }, &[&[3], KEY, ACL, &[2]]);
    check(
        Change::ChildrenChanged { key: key(), creates: 1, children: 2, pzxid: Zxid(3) },
        &[&[4], KEY, &[2, 4, 6]],
    );
    check(Change::SessionOpened { id, session: session() }, &[&[5, 18], SESSION]);
    check(Change::SessionEnded { id }, &[&[6, 18]]);
}

#[test]
fn each_kind_of_node_has_its_released_bytes() {
    check(NodeKind::Persistent, &[&[0]]);
    check(NodeKind::Ephemeral(ZkSessionId(9)), &[&[1, 18]]);
    check(NodeKind::Container, &[&[2]]);
    check(NodeKind::Ttl { millis: 9 }, &[&[3, 9]]);
}

#[test]
fn entries_manifests_and_heads_have_their_released_bytes() {
    let times = EntryTimes { written: 2, extra_time_ends: 3 };
    let changes = vec![Change::SessionEnded { id: ZkSessionId(9) }];
    check(JournalEntry { zxid: Zxid(1), times, changes }, &[&[2, 4, 6, 1, 6, 18]]);

    let blob = Blob { id: 7, parts: 8 };
    let manifest = Manifest {
        watermark: EntryNumber(1),
        newest: EntryNumber(2),
        zxid: Zxid(3),
        sessions: [(ZkSessionId(9), session())].into(),
        buckets: vec![blob],
    };
    check(manifest, &[&[1, 2, 6, 1, 18], SESSION, &[1, 7, 8]]);

    assert_eq!(Head::Whole(b"hi").encode(), b"\x01\x00\x02hi");
    assert_eq!(Head::InParts(blob).encode(), [1, 1, 7, 8]);
}

fn session() -> ZkSession {
    ZkSession { timeout: Duration::new(4, 5), password: Password(*b"password-16bytes") }
}

#[track_caller]
fn check(record: impl Serialize, pieces: &[&[u8]]) {
    assert_eq!(layout::append(Vec::new(), &record), pieces.concat());
}
