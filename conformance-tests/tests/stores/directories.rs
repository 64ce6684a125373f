//! The parent znodes that ZooKeeper needs, and that are no entries.

use anyhow::{Result, ensure};
use rollkeep::{ErrorKind, Scope, Transaction};
use rollkeep_test_servers::{Kind, Trial, shared};
use zookeeper_client::{Acls, CreateMode, CreateOptions};

use crate::frame::{case, connect, driver, expect_event, listed, until};

const PLAIN: CreateOptions<'static> = CreateMode::Persistent.with_acls(Acls::anyone_all());

pub fn trials() -> Vec<Trial> {
    vec![
        case!(Kind::ZooKeeper, they_go_with_the_last_key_below_them),
        case!(Kind::ZooKeeper, the_last_client_leaves_nothing_behind),
        case!(Kind::ZooKeeper, another_programs_are_hidden_and_kept),
        case!(Kind::ZooKeeper, a_blank_znode_stops_being_an_entry_with_its_first_child),
        case!(Kind::ZooKeeper, a_znode_that_is_no_key_is_passed_over),
        case!(Kind::ZooKeeper, deleted_guards_are_put_back),
    ]
}

async fn they_go_with_the_last_key_below_them(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (client, raw) = (connect(&server, "pruned").await?, driver(&server).await?);
    let is_gone = async |path| Ok(raw.check_stat(path).await?.is_none());
    client.put("/kept", "").await?;
    client.put("/kept/a/b/c", "1").await?;
    client.delete("/kept/a/b/c").await?;
    client.lock("/locks/one").acquire().await?.release().await?;
    until("the key's parents to go", async || is_gone("/pruned/kept/a").await).await?;
    until("the lock's directory to go", async || is_gone("/pruned/locks").await).await?;
    assert_eq!(listed(&client, "/").await?, ["/kept="]);

    // As when a session expires, nobody is left to tidy up. Whoever lists does it.
    client.put("/left/over", "1").await?;
    raw.delete("/pruned/left/over", None).await?;
    assert_eq!(client.children("/").await?, ["kept"]);
    until("the leftover to go", async || is_gone("/pruned/left").await).await
}

async fn the_last_client_leaves_nothing_behind(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (first, last) =
        (connect(&server, "brief/one").await?, connect(&server, "brief/one").await?);
    let _registration = first.register("/nodes/workers/a", "up").await?;
    first.close().await?;
    let _guard = last.lock("/locks/failover").acquire().await?;
    last.close().await?;
    assert_eq!(driver(&server).await?.check_stat("/brief").await?, None);
    Ok(())
}

async fn another_programs_are_hidden_and_kept(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (client, raw) = (connect(&server, "theirs").await?, driver(&server).await?);
    raw.mkdir("/theirs/a/b/c", &PLAIN).await?;
    raw.delete("/theirs/a/b/c", None).await?;
    ensure!(client.list("/").await?.is_empty() && client.children("/").await?.is_empty());
    // Closing finishes the removal of empty directories.
    client.close().await?;
    ensure!(raw.check_stat("/theirs/a/b").await?.is_some());

    let client = connect(&server, "theirs").await?;
    client.commit(Transaction::new().if_absent("/a").put_ephemeral("/a", "mine")).await?;
    assert_eq!(listed(&client, "/").await?, ["/a=mine"]);
    Ok(())
}

async fn a_blank_znode_stops_being_an_entry_with_its_first_child(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (client, raw) = (connect(&server, "blank").await?, driver(&server).await?);
    let mut tree = client.subscribe("/", Scope::Descendants).await?;
    let mut key = client.subscribe("/a", Scope::Key).await?;
    raw.create("/blank/a", b"", &PLAIN).await?;
    expect_event(&mut tree, "added /a=").await?;
    expect_event(&mut key, "added /a=").await?;
    raw.create("/blank/a/b", b"1", &PLAIN).await?;
    expect_event(&mut tree, "added /a/b=1").await?;
    expect_event(&mut tree, "removed /a=").await?;
    expect_event(&mut key, "removed /a=").await.map(drop)
}

async fn a_znode_that_is_no_key_is_passed_over(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (client, raw) = (connect(&server, "odd").await?, driver(&server).await?);
    client.put("/a", "0").await?;
    let mut events = client.subscribe("/a", Scope::Descendants).await?;
    raw.create(&format!("/odd/a/{}", "x".repeat(2000)), b"long", &PLAIN).await?;
    client.put("/a/b", "1").await?;
    expect_event(&mut events, "added /a/b=1").await?;
    assert_eq!(listed(&client, "/a").await?, ["/a/b=1"]);
    assert_eq!(client.children("/a").await?, ["b"]);
    client.delete("/a/b").await?;
    assert_eq!(client.delete("/a").await.map_err(|it| it.kind()), Err(ErrorKind::TreeRule));
    Ok(())
}

async fn deleted_guards_are_put_back(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (client, raw) = (connect(&server, "bare").await?, driver(&server).await?);
    let home = "/bare/.registry/zookeeper";
    for name in raw.list_children(home).await? {
        raw.delete(&format!("{home}/{name}"), None).await?;
    }
    raw.delete(home, None).await?;
    let version = client.create("/a", "1").await?;
    client.compare_and_set("/a", version, "2").await?;
    assert_eq!(listed(&client, "/").await?, ["/a=2"]);
    Ok(())
}
