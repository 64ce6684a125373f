//! Read-only connections: with an account that may only read, and on a store that is empty or full.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use rollkeep::{Client, Config, ErrorKind, Scope, Since, Transaction, Version};
use rollkeep_test_servers::{Kind, PASSWORD, Server, Setup, Trial, shared};
use zookeeper_client::{Acls, CreateMode};

use crate::{
    frame::{BOTH, case, config, connect, driver, expect_event, expect_refusal, leases, listed},
    limits::fill,
    zkcli::zkcli,
};

pub fn trials() -> Vec<Trial> {
    let both = |kind| {
        [
            case!(kind, an_account_that_may_only_read_sees_everything),
            case!(kind, a_full_store_can_be_read),
            case!(kind, the_latest_version_covers_deleted_keys),
        ]
    };
    let others = [
        case!(Kind::ZooKeeper, no_znode_is_created_or_removed),
        case!(Kind::ZooKeeper, an_export_passes_over_znodes_of_another_account),
        case!(Kind::ZooKeeper, a_large_namespace_is_read_whole_only_if_the_account_may_not_write),
        case!(Kind::ZooKeeper, a_wrong_digest_is_refused_in_an_emptied_namespace),
        case!(Kind::ZooKeeper, wrong_reader_digests_are_refused),
        case!(Kind::Etcd, no_lease_is_granted_and_nothing_is_written),
    ];
    BOTH.into_iter().flat_map(both).chain(others).collect()
}

async fn an_account_that_may_only_read_sees_everything(kind: Kind) -> Result<()> {
    let server = match kind {
        Kind::Etcd => Setup::new(kind)?.option("bcrypt-cost", 4).start()?.into(),
        _ => shared(kind)?,
    };
    let accounts = server.add_accounts("two-accounts")?;
    let writer = Client::connect(config(accounts.writer_url)).await?;
    let reader = Client::connect_read_only(config(&accounts.reader_url)).await?;
    let mut events = reader.subscribe("/keys", Scope::Tree).await?;
    let first = writer.put_with_ttl("/keys/flag", "on", Duration::from_secs(600)).await?;
    expect_event(&mut events, "added /keys/flag=on").await?;
    let _guard = writer.lock("/locks/one").acquire().await?;

    assert_eq!(listed(&reader, "/keys").await?, ["/keys/flag=on"]);
    ensure!(reader.time_to_live("/keys/flag").await?.is_some());
    assert_eq!(reader.clients().await?.len(), 1);
    assert_eq!(reader.lock("/locks/one").queue().await?.len(), 1);
    let ages = reader.session_ages(&[writer.session().id]).await?;
    ensure!(ages[0].session.or(ages[0].heartbeat).is_some());
    export(&reader).await?;
    if kind == Kind::Etcd {
        let pages = reader.history("/keys", Scope::Tree, Since::Version(first));
        let pages: Vec<_> = pages.try_collect().await?;
        assert_eq!(pages.iter().map(|page| page.changes.len()).sum::<usize>(), 1);
    }
    reader.close().await?;

    let cause = if kind == Kind::Etcd { "permission denied" } else { "excludes this client" };
    expect_refusal(config(&accounts.reader_url), ErrorKind::Denied, cause).await?;
    let wrong = config(accounts.reader_url.replace(PASSWORD, "wrong"));
    assert_eq!(refusal(wrong).await?, ErrorKind::Denied);
    Ok(())
}

async fn a_full_store_can_be_read(kind: Kind) -> Result<()> {
    let server = match kind {
        Kind::Etcd => Setup::new(kind)?.option("quota-backend-bytes", 1 << 20).start()?,
        _ => Setup::new(kind)?.option("enforceQuota", true).start()?,
    };
    let writer = connect(&server, "full").await?;
    writer.put("/keys/a", "1").await?;
    if kind == Kind::Etcd {
        fill(&writer).await?;
        ensure!(server.etcdctl("alarm list")?.contains("NOSPACE"));
    } else {
        zkcli(&server, "setquota -N 10 /full")?;
    }
    let settings = config(format!("{}/full", server.url()));
    expect_refusal(settings.clone(), ErrorKind::Store, "quota").await?;

    let reader = Client::connect_read_only(settings).await?;
    let mut events = reader.subscribe("/keys", Scope::Tree).await?;
    expect_event(&mut events, "added /keys/a=1").await?;
    assert_eq!(reader.clients().await?.len(), 1);
    ensure!(export(&reader).await?.contains("/keys/a"));
    Ok(reader.close().await?)
}

async fn the_latest_version_covers_deleted_keys(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let resolved = config(format!("{}/latest/one", server.url())).resolve()?;
    let latest = async || -> Result<Version> {
        let reader = resolved.plugin().open_read_only(resolved.settings()).await?;
        let latest = reader.latest_version().await?.context("the back end cannot tell")?;
        Ok(reader.close().await.map(|()| latest)?)
    };
    let writer = connect(&server, "latest/one").await?;
    writer.put("/a/b/kept", "1").await?;
    let updated = writer.put("/a/b/kept", "2").await?;
    ensure!(latest().await? >= updated);
    let deleted = writer.put("/a/b/gone", "1").await?;
    writer.delete("/a/b/gone").await?;
    ensure!(latest().await? >= deleted);

    // On ZooKeeper the namespace itself then goes.
    let last = writer.put("/a/b/kept", "3").await?;
    writer.delete("/a/b/kept").await?;
    writer.close().await?;
    ensure!(latest().await? >= last);
    Ok(())
}

async fn no_znode_is_created_or_removed(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let raw = driver(&server).await?;
    let settings = config(format!("{}/untouched", server.url()));
    let reader = Client::connect_read_only(settings.clone()).await?;
    let mut events = reader.subscribe("/", Scope::Descendants).await?;
    ensure!(reader.list("/").await?.is_empty() && reader.clients().await?.is_empty());
    export(&reader).await?;
    assert_eq!(raw.check_stat("/untouched").await?, None);

    let writer = Client::connect(settings).await?;
    writer.put("/left/over", "1").await?;
    expect_event(&mut events, "added /left/over=1").await?;
    writer.close().await?;
    raw.delete("/untouched/left/over", None).await?;
    let before = raw.check_stat("/untouched").await?;
    // A client that may write removes an empty directory that it has listed, at the latest on close.
    ensure!(reader.list("/").await?.is_empty());
    reader.close().await?;
    ensure!(raw.check_stat("/untouched/left").await?.is_some());
    assert_eq!(raw.check_stat("/untouched").await?, before);
    Ok(())
}

async fn an_export_passes_over_znodes_of_another_account(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let url = format!("{}/beside-others", server.url());
    let open_to_all = CreateMode::Persistent.with_acls(Acls::anyone_all());
    driver(&server).await?.create("/beside-others", b"", &open_to_all).await?;
    let other = Client::connect(config(format!("{url}/other")).set("digest", "other:pw")).await?;
    let last = other.put("/private/key", "2").await?;

    // No guards exist, and a reader with a digest must not create ones that only it can use.
    let viewer = Client::connect_read_only(config(&url).set("digest", "viewer:pw")).await?;
    let refused = end_revision(&viewer, "/app").await.err().context("it found a version")?;
    ensure!(refused.to_string().contains("excludes this client"), "{refused}");

    let reader = Client::connect_read_only(config(url)).await?;
    ensure!(end_revision(&reader, "/app").await? >= last);
    Ok(reader.close().await?)
}

async fn a_large_namespace_is_read_whole_only_if_the_account_may_not_write(
    kind: Kind,
) -> Result<()> {
    let server = shared(kind)?;
    let (accounts, raw) = (server.add_accounts("large-export")?, driver(&server).await?);
    let writer = Client::connect(config(&accounts.writer_url)).await?;
    for batch in 0..101 {
        let put = |all: Transaction, number| all.put(format!("/bulk/{batch}-{number}"), "x");
        writer.commit((0..100).fold(Transaction::new(), put)).await?;
    }
    let last = writer.put("/bulk/0-0", "last").await?;
    raw.auth("digest", format!("reader:{PASSWORD}").as_bytes()).await?;

    for (url, writes) in [(accounts.reader_url, false), (accounts.writer_url, true)] {
        let reader = Client::connect_read_only(config(url).set("request-timeout", "2m")).await?;
        ensure!(end_revision(&reader, "/small").await? >= last);
        let node = format!("/large-export/.registry/zookeeper/session-{}", reader.session().id);
        assert_eq!(raw.check_stat(&node).await?.is_some(), writes);
        reader.close().await?;
    }
    Ok(())
}

async fn a_wrong_digest_is_refused_in_an_emptied_namespace(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    for namespace in ["read-emptied", "read-nested/emptied"] {
        let plain = config(format!("{}/{namespace}", server.url()));
        let right = plain.clone().set("digest", "app:right");
        Client::connect(right.clone()).await?.close().await?;
        assert_eq!(refusal(plain.clone().set("digest", "app:wrong")).await?, ErrorKind::Denied);
        assert_eq!(refusal(plain).await?, ErrorKind::Denied);
        Client::connect_read_only(right).await?.close().await?;
    }
    Ok(())
}

async fn wrong_reader_digests_are_refused(kind: Kind) -> Result<()> {
    let plain = config(shared(kind)?.url());
    let hashed = plain.clone().set("reader-digests", "reader:Kbp7rN08ngMKZkJ/r+tTsM6C5YU=");
    expect_refusal(hashed, ErrorKind::Config, "because reader-digests is set").await?;
    let password = plain.set("digest", "a:b").set("reader-digests", format!("reader:{PASSWORD}"));
    expect_refusal(password, ErrorKind::Config, "user:hash").await
}

async fn no_lease_is_granted_and_nothing_is_written(kind: Kind) -> Result<()> {
    let server = Server::start(kind)?;
    let reader = Client::connect_read_only(config(server.url())).await?;
    ensure!(reader.list("/").await?.is_empty());
    export(&reader).await?;
    ensure!(leases(&server)?.is_empty());
    reader.close().await?;
    let status = server.etcdctl("get key --write-out=fields")?;
    ensure!(status.lines().any(|line| line == "\"Revision\" : 1"), "{status}");
    Ok(())
}

async fn export(client: &Client) -> Result<String> {
    Ok(String::from_utf8(client.export("/").try_collect::<Vec<_>>().await?.concat())?)
}

/// The version in the last line of an export.
async fn end_revision(client: &Client, key: &str) -> Result<Version> {
    let lines: Vec<_> = client.export(key).try_collect().await?;
    let end: serde_json::Value = serde_json::from_slice(lines.last().context("no lines")?)?;
    Ok(Version::new(end["end_revision"].as_u64().context("no end_revision")?))
}

async fn refusal(config: Config) -> Result<ErrorKind> {
    Ok(Client::connect_read_only(config).await.err().context("it connected")?.kind())
}
