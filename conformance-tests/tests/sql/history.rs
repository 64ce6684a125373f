//! Past changes, read from the change log.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use rollkeep::{
    Key, Scope, Version,
    api::{Commit, HistoryPage, Registry, Since, Watch, Write},
};
use rollkeep_test_servers::{Kind, Trial};

use crate::{
    ALL,
    site::{Site, session},
    ttl,
};

const HOUR: Duration = Duration::from_secs(3600);

pub fn tests() -> Vec<Trial> {
    crate::tests![
        a_history_starts_at_a_time_or_version_and_says_when_it_was_trimmed: ALL,
        a_long_history_is_paged_and_notices_trimming_between_pages: ALL,
    ]
}

pub async fn pages(session: &dyn Registry, key: &str, since: Since) -> Result<Vec<HistoryPage>> {
    Ok(session.history(&Watch::new(Key::parse(key)?, Scope::Tree), since).try_collect().await?)
}

/// The versions in the history of `/a`, and whether it has a gap.
async fn versions(session: &dyn Registry, since: Since) -> Result<(Vec<u64>, bool)> {
    let pages = pages(session, "/a", since).await?;
    let versions = pages.iter().flat_map(|page| &page.changes).map(|change| change.version.get());
    Ok((versions.collect(), pages.iter().any(|page| page.follows_gap)))
}

async fn a_history_starts_at_a_time_or_version_and_says_when_it_was_trimmed(
    kind: Kind,
) -> Result<()> {
    let site = Site::new(kind).await?;
    let session = session(site.config().set("log-retention", "24h")).await?;
    let put = |key| anyhow::Ok(Write::Put(Key::parse(key)?, "x".into()));
    for write in [put("/a")?, put("/a/b")?, put("/ab")?, Write::Delete(Key::parse("/a/b")?)] {
        session.commit(Commit::new([], [write])).await?;
    }
    ttl::put(&*session, "/a/c", "x", HOUR).await?;
    let events = "registry_data_change_event";
    // The times of later commits can be a little earlier, which must leave no hole.
    site.sql(&format!(
        "UPDATE {events} SET create_time = create_time - 7200000 WHERE revision IN (1, 4)"
    ))
    .await?;

    let all = pages(&*session, "/a", Since::Version(Version::new(0))).await?.remove(0).changes;
    let kinds: Vec<_> =
        all.iter().map(|it| (it.is_creation, it.value.is_some(), it.owner)).collect();
    let (created, with_ttl) = ((true, true, None), (true, true, Some(rollkeep::SessionId::TTL)));
    ensure!(kinds == [created, created, (false, false, None), with_ttl], "{all:?}");
    let time = site.number(&format!("SELECT create_time FROM {events} WHERE revision = 1")).await?;
    ensure!(all[0].time == Some(UNIX_EPOCH + Duration::from_millis(time.try_into()?)));

    let version = |number| Since::Version(Version::new(number));
    let check = async |since, expected: &[u64], has_gap| {
        let found = versions(&*session, since).await?;
        ensure!(found == (expected.to_vec(), has_gap), "since {since:?}: {found:?}");
        Ok(())
    };
    check(Since::Ago(HOUR), &[2, 4, 5], false).await?;
    check(version(3), &[4, 5], false).await?;
    check(version(u64::MAX), &[], false).await?;
    // No change is lost when only the row from set-up is trimmed.
    site.sql(&format!("DELETE FROM {events} WHERE revision < 1")).await?;
    check(Since::Ago(Duration::MAX), &[1, 2, 4, 5], false).await?;
    site.sql(&format!("DELETE FROM {events} WHERE revision < 3")).await?;
    check(Since::Ago(HOUR), &[4, 5], true).await?;
    check(version(2), &[4, 5], true).await?;
    check(version(4), &[4, 5], false).await
}

async fn a_long_history_is_paged_and_notices_trimming_between_pages(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let session = session(site.config()).await?;
    let mut written = Vec::new();
    for batch in 0..35 {
        let keys = (0..70).map(|number| Key::parse(&format!("/a/{batch}/{number}")));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        session
            .commit(Commit::new([], keys.iter().map(|key| Write::Put(key.clone(), "".into()))))
            .await?;
        written.extend(keys);
    }
    let since = Since::Version(Version::new(1));
    let whole = pages(&*session, "/", since).await?;
    ensure!(whole.len() == 3 && whole.iter().all(|page| !page.follows_gap));
    ensure!(whole.iter().flat_map(|page| &page.changes).map(|change| &change.key).eq(&written));

    let watch = Watch::new(Key::root(), Scope::Descendants);
    let mut history = session.history(&watch, since);
    ensure!(history.try_next().await?.is_some_and(|page| !page.follows_gap));
    site.sql("DELETE FROM registry_data_change_event WHERE revision < 20").await?;
    ensure!(history.try_next().await?.is_some_and(|page| page.follows_gap));
    Ok(())
}
