//! Opens the stored form of each format version. A fixture is an export of `/gateway`, and is never
//! changed once it is released. To write the one of a new version, run this test with
//! `ROLLKEEP_TEST_WRITE_FIXTURE` set to its path.

use std::{env, fs, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use rollkeep::{Client, export::Import};

use super::{Leader, create, create_persistent, new_store, stored};
use crate::{
    tree::{Acl, NodeKind, ZkSession},
    wire::{AclEntry, Lifetime, Password, Permissions, Write, ZkSessionId, Zxid},
};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/1/gateway.jsonl");

#[tokio::test]
async fn format_1_opens_whole_and_can_be_written_to() -> Result<()> {
    let today = Client::connect(new_store()).await?;
    let expected = write_every_stored_form(&today).await?.snapshot();
    if let Some(path) = env::var_os("ROLLKEEP_TEST_WRITE_FIXTURE") {
        let lines: Vec<_> = today.export("/gateway").try_collect().await?;
        fs::write(path, [lines.join(&b'\n'), vec![b'\n']].concat())?;
    }

    let client = Client::connect(new_store()).await?;
    Import::new(FORMAT_1).run(&client).try_for_each(async |_| Ok(())).await?;
    let loaded = stored(&client).await?;
    assert!(loaded == expected);
    let (zxid, sessions, nodes) = loaded;
    assert_eq!(zxid, Zxid(10));
    assert_eq!(Vec::from_iter(sessions.into_keys()), [ZkSessionId(1), ZkSessionId(3)]);
    assert_eq!(nodes["/app"].stat().cversion, 7);
    assert_eq!(nodes["/app/lock-0000000000"].kind, NodeKind::Ephemeral(ZkSessionId(1)));
    assert_eq!(nodes["/app/ttl"].kind, NodeKind::Ttl { millis: 60_000 });
    assert_eq!(nodes["/app/null"].data, None);
    assert_eq!(nodes["/app/größe"].data_length(), 132_000);
    assert_eq!(*nodes["/app/box"].acl, restricted());

    let mut leader = Leader::take_over(&client).await?;
    leader.commit(create_persistent("/later")).await?;
    leader.checkpoint().await?;
    assert!(stored(&client).await? == leader.snapshot());
    Ok(())
}

/// Leaves a checkpoint with every kind of node, and after it entries with every kind of change, one
/// of them in parts.
async fn write_every_stored_form(client: &Client) -> Result<Leader> {
    let mut leader = Leader::take_over(client).await?;
    let open = |leader: &mut Leader, id: u8| {
        let state = leader.state.get_mut();
        let timeout = Duration::from_millis(4500 * u64::from(id));
        let session = ZkSession { timeout, password: Password([id; 16]) };
        let effects = state.tree.open_session(ZkSessionId(id.into()), session);
        state.record(effects);
    };
    open(&mut leader, 1);
    open(&mut leader, 2);
    let nodes = vec![
        create("/app", Some(b"before"), Lifetime::Persistent),
        create("/app/lock-", Some(b""), Lifetime::Ephemeral),
        create("/app/box", None, Lifetime::Container),
        create("/app/ttl", Some(b"\0\xff"), Lifetime::Ttl { millis: 60_000 }),
        create("/app/null", None, Lifetime::Persistent),
    ];
    leader.commit(nodes).await?;
    leader.commit(create_persistent("/app/gone")).await?;
    leader.checkpoint().await?;

    open(&mut leader, 3);
    let state = leader.state.get_mut();
    let effects = state.tree.end_session(ZkSessionId(2));
    state.record(effects);
    for write in [
        Write::SetData { path: "/app".into(), data: Some(b"after".as_slice().into()), version: 0 },
        Write::SetAcl { path: "/app/box".into(), acl: restricted().0, version: 0 },
        Write::Delete { path: "/app/gone".into(), version: 0 },
        create("/app/größe", Some(&[0; 132_000]), Lifetime::Persistent),
    ] {
        leader.commit(vec![write]).await?;
    }
    Ok(leader)
}

fn restricted() -> Acl {
    let entry = |permissions, scheme: &str, id: &str| AclEntry {
        permissions,
        scheme: scheme.into(),
        id: id.into(),
    };
    Acl(vec![
        entry(Permissions::ALL, "digest", "a:b"),
        entry(Permissions::READ, "ip", "10.0.0.0/8"),
    ])
}
