//! Past changes on etcd, which are read from a watch that starts at an old revision.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{Client, ErrorKind, HistoryPage, PastChange, Scope, Since, Transaction, Version};
use rollkeep_test_servers::{Kind, Server, Trial, shared};

use crate::frame::{case, connect};

pub fn trials() -> Vec<Trial> {
    vec![
        case!(Kind::Etcd, a_compaction_is_a_gap_and_the_rest_follows),
        case!(Kind::Etcd, a_history_ends_although_nothing_in_its_scope_changed),
        case!(Kind::Etcd, a_long_history_is_whole_and_ends_at_the_call),
        case!(Kind::Etcd, no_page_ends_inside_a_large_commit),
        case!(Kind::Etcd, a_time_is_refused_and_versions_are_named),
    ]
}

async fn a_compaction_is_a_gap_and_the_rest_follows(kind: Kind) -> Result<()> {
    let server = Server::start(kind)?;
    let client = connect(&server, "").await?;
    let first = client.put("/keys/a", "1").await?;
    let oldest = client.put("/keys/a", "2").await?;
    let later = client.put("/keys/b", "3").await?;
    let whole = pages(&client, "/keys", Version::new(0)).await?;
    assert_eq!(written(&whole), ["/keys/a=1", "/keys/a=2", "/keys/b=3"]);

    server.etcdctl(&format!("compact --physical {oldest}"))?;
    let rest = pages(&client, "/keys", first).await?;
    assert_eq!(written(&rest), ["gap", "/keys/a=2", "/keys/b=3"]);
    assert_eq!(written(&pages(&client, "/keys", later).await?), ["/keys/b=3"]);

    // Some releases discard a delete that is made exactly at the compacted revision.
    client.delete("/keys/b").await?;
    let deleted = Version::new(later.get() + 1);
    assert_eq!(written(&pages(&client, "/keys", deleted).await?), ["/keys/b deleted"]);
    server.etcdctl(&format!("compact --physical {deleted}"))?;
    let last = written(&pages(&client, "/keys", deleted).await?);
    ensure!(last == ["gap"] || last == ["gap", "/keys/b deleted"], "{last:?}");
    Ok(())
}

async fn a_history_ends_although_nothing_in_its_scope_changed(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let client = connect(&server, "quiet-history").await?;
    let first = client.put("/brief", "1").await?;
    client.delete("/brief").await?;
    let last = client.put("/brief-neighbour", "1").await?;
    assert_eq!(written(&pages(&client, "/brief", first).await?), ["/brief=1", "/brief deleted"]);
    for (key, since) in [("/brief", last), ("/never", first), ("/", Version::new(1 << 60))] {
        let found = written(&pages(&client, key, since).await?);
        ensure!(found.is_empty(), "{found:?}");
    }
    Ok(())
}

async fn a_long_history_is_whole_and_ends_at_the_call(kind: Kind) -> Result<()> {
    /// More than etcd sends in one batch.
    const CHANGES: usize = 1200;
    let server = shared(kind)?;
    let client = connect(&server, "long-history").await?;
    let puts = stream::iter(0..CHANGES).map(|number| client.put(format!("/{}", number % 7), ""));
    let mut versions: Vec<Version> = puts.buffer_unordered(32).try_collect().await?;
    versions.sort();

    let mut history = Box::pin(client.history("/", Scope::Tree, Since::Version(versions[0])));
    let first = history.try_next().await?.context("there is no page")?;
    ensure!(first.changes.len() < CHANGES);
    client.put("/later", "").await?;
    let all = [vec![first], history.try_collect().await?].concat();
    let found: Vec<_> = all.iter().flat_map(|page| &page.changes).map(|it| it.version).collect();
    assert_eq!(found, versions);
    Ok(())
}

async fn no_page_ends_inside_a_large_commit(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let client = connect(&server, "heavy-history").await?;
    let (value, mut versions) = (vec![7; 230 << 10], Vec::new());
    for _ in 0..10 {
        let put = |transaction: Transaction, key| transaction.put(key, &value);
        let version = client.commit(["/a", "/b", "/c"].into_iter().fold(Transaction::new(), put));
        versions.extend([version.await?; 3]);
    }
    let all = pages(&client, "/", versions[0]).await?;
    ensure!(all.len() > 1 && all.iter().all(|page| page.changes.len() % 3 == 0));
    let found: Vec<_> = all.iter().flat_map(|page| &page.changes).map(|it| it.version).collect();
    assert_eq!(found, versions);
    Ok(())
}

async fn a_time_is_refused_and_versions_are_named(kind: Kind) -> Result<()> {
    let client = connect(&*shared(kind)?, "timed-history").await?;
    let history = client.history("/", Scope::Tree, Since::Ago(std::time::Duration::from_secs(60)));
    let error = history.try_collect::<Vec<_>>().await.err().context("it was not refused")?;
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    ensure!(error.to_string().contains("since a version"), "{error}");
    Ok(())
}

async fn pages(client: &Client, key: &str, since: Version) -> Result<Vec<HistoryPage>> {
    Ok(client.history(key, Scope::Tree, Since::Version(since)).try_collect().await?)
}

/// The gaps and changes, written as `gap`, `/a=1` and `/a deleted`.
fn written(pages: &[HistoryPage]) -> Vec<String> {
    let change = |change: &PastChange| match &change.value {
        Some(value) => format!("{}={}", change.key, String::from_utf8_lossy(value)),
        None => format!("{} deleted", change.key),
    };
    let page = |page: &HistoryPage| {
        let gap = page.follows_gap.then(|| "gap".to_owned());
        gap.into_iter().chain(page.changes.iter().map(change)).collect::<Vec<_>>()
    };
    pages.iter().flat_map(page).collect()
}
