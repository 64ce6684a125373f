//! `etcdctl` and Rollkeep share keys and locks.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use anyhow::{Context, Result, ensure};
use rollkeep::{Client, Scope};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Server, Trial, shared};
use rustix::process::Signal;

use crate::frame::{address, case, config, connect, expect_event, listed, soon, until};

pub fn trials() -> Vec<Trial> {
    vec![
        case!(Kind::Etcd, each_lock_excludes_the_other),
        case!(Kind::Etcd, each_watches_the_others_keys),
        case!(Kind::Etcd, the_namespace_is_stored_as_it_was_written),
        case!(Kind::Etcd, a_key_that_is_no_path_is_passed_over),
        case!(Kind::Etcd, a_subscription_outlives_compaction),
    ]
}

/// Drops all history before the client's next write.
async fn compact(server: &Server, client: &Client) -> Result<()> {
    let revision = client.put("/compacted", "").await?;
    server.etcdctl(&format!("compact --physical {revision}")).map(drop)
}

async fn each_lock_excludes_the_other(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let client = connect(&server, "go-locks").await?;
    let lock = client.lock("/failover");
    let queued = || until("two contenders", async || Ok(lock.queue().await?.len() == 2));

    // It prints its ticket once it holds the lock, and holds it until it is interrupted.
    let guard = lock.acquire().await?;
    let mut theirs = server.etcdctl_command("lock go-locks/failover")?;
    let mut theirs = server.setup().sandbox().spawn(&mut theirs, "lock.log")?;
    queued().await?;
    let mut impatient =
        tokio::process::Command::from(server.etcdctl_command("lock go-locks/other")?);
    let mut unrelated = impatient.args(["echo", "free"]).output().await?;
    ensure!(unrelated.stdout.pop().is_some() && unrelated.stdout == b"free");
    assert_eq!(theirs.log(), "", "etcdctl took a lock that was held, in the time to take another");
    guard.release().await?;
    theirs.wait_until(|log| log.contains("go-locks/failover/"))?;

    ensure!(lock.try_acquire().await?.is_none());
    let release = async {
        queued().await?;
        theirs.signal(Signal::INT)
    };
    let (guard, released) = tokio::join!(soon("etcdctl's release", lock.acquire()), release);
    ensure!(released.and(guard)??.is_held());
    Ok(())
}

async fn each_watches_the_others_keys(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let client = connect(&server, "go-keys").await?;
    let mut events = client.subscribe("/go", Scope::Descendants).await?;
    server.etcdctl("put go-keys/go/limit 8")?;
    expect_event(&mut events, "added /go/limit=8").await?;
    let granted = server.etcdctl("lease grant 600")?;
    let lease = granted.split(' ').nth(1).context("no lease")?;
    server.etcdctl(&format!("put --lease={lease} go-keys/go/master up"))?;
    expect_event(&mut events, "added /go/master=up").await?;
    client.put("/go/master", "busy").await?;
    let updated = expect_event(&mut events, "updated /go/master=busy").await?;
    assert_eq!(updated.entry().and_then(|entry| entry.owner), Some(lease.parse()?));
    server.etcdctl(&format!("lease revoke {lease}"))?;
    expect_event(&mut events, "removed /go/master=busy").await?;

    let since = client.put("/rust/limit", "4").await?;
    let mut watch =
        server.etcdctl_command(&format!("watch --prefix --rev={since} go-keys/rust/"))?;
    let mut watch = server.setup().sandbox().spawn(&mut watch, "watch.log")?;
    let _registration = client.register("/rust/worker", "idle").await?;
    let lease = server.etcdctl(&format!("lease timetolive --keys {}", client.session().id))?;
    ensure!(lease.contains("go-keys/rust/worker"), "{lease}");
    client.close().await?;
    watch.wait_until(|log| log.contains("DELETE\ngo-keys/rust/worker"))?;
    let seen = watch.log().split_whitespace().collect::<Vec<_>>().join(" ").replace("go-keys", "");
    assert_eq!(seen, "PUT /rust/limit 4 PUT /rust/worker idle DELETE /rust/worker");
    Ok(())
}

async fn the_namespace_is_stored_as_it_was_written(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    for namespace in ["spelled", "/spelled"] {
        let client = Client::connect(config(server.url()).set("namespace", namespace)).await?;
        client.put("/a/b", namespace).await?;
        let stored = server.etcdctl(&format!("get --prefix {namespace}/a"))?;
        assert_eq!(stored, format!("{namespace}/a/b\n{namespace}"));
    }
    Ok(())
}

async fn a_key_that_is_no_path_is_passed_over(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let client = connect(&server, "odd").await?;
    let mut events = client.subscribe("/a", Scope::Descendants).await?;
    for key in [&b"odd/a/"[..], b"odd/a//b", b"odd/a/c/", b"odd/a/..", b"odd/a/\xff", b"odd/a/\n"] {
        let mut put = server.etcdctl_command("put")?;
        server.setup().sandbox().run(put.arg(OsStr::from_bytes(key)).arg("odd"))?;
    }
    client.put("/a/z", "1").await?;
    expect_event(&mut events, "added /a/z=1").await?;
    assert_eq!(listed(&client, "/").await?, ["/a/z=1"]);
    assert_eq!(client.children("/a").await?, ["z"]);
    Ok(())
}

async fn a_subscription_outlives_compaction(kind: Kind) -> Result<()> {
    let server = Server::start(kind)?;
    let proxy = Proxy::start(address(&server).to_string()).await?;
    let writer = connect(&server, "").await?;
    let reader = Client::connect(config(server.url_at(proxy.address()))).await?;
    writer.put("/keys/gone", "1").await?;
    let mut events = reader.subscribe("/keys", Scope::Descendants).await?;
    expect_event(&mut events, "added /keys/gone=1").await?;

    compact(&server, &writer).await?;
    writer.put("/keys/changed", "1").await?;
    ensure!(!expect_event(&mut events, "added /keys/changed=1").await?.is_resync());

    proxy.link().set(Fault::Cut);
    writer.delete("/keys/gone").await?;
    writer.put("/keys/changed", "2").await?;
    compact(&server, &writer).await?;
    proxy.link().heal();
    ensure!(expect_event(&mut events, "removed /keys/gone=1").await?.is_resync());
    ensure!(expect_event(&mut events, "updated /keys/changed=2").await?.is_resync());
    Ok(())
}
