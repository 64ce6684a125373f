//! The changes that a store still remembers.

use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use rollkeep::{Client, ConnectionState, ErrorKind, PastChange, Scope, Since, Version, api};

use crate::{
    Case,
    case::{Need, case},
    check::{eventually, refused, same, unless_refused},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
    view::{entry, fill},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "administration",
            a_history_has_the_changes_in_its_scope,
            "A history has each change in its scope from the given version on, in commit order."
        )
        .needs(Need::History),
        case!(
            "administration",
            a_history_by_time_is_given_or_refused,
            "A store gives the recent changes with their times, or refuses as `Unsupported`."
        ),
        case!(
            "administration",
            a_long_history_is_whole_after_an_outage,
            "A history of many pages has each change once, and continues after an outage."
        )
        .needs(Need::History),
        case!(
            "administration",
            a_history_has_the_versions_that_applications_see,
            "After `raise_revision`, a history accepts and reports the raised versions."
        )
        .needs(Need::History),
    ]
}

async fn a_history_has_the_changes_in_its_scope(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    client.put("/a/before", "0").await?;
    let first = client.put("/a", "1").await?;
    client.put("/a/b", "2").await?;
    client.put("/ab", "3").await?;
    client.put("/a/b", "4").await?;
    client.delete("/a/b").await?;
    // Its client record is a change too, which must stay hidden.
    let member = cx.client().await?;
    let _registration = member.register("/member", "5").await?;
    member.close().await?;

    let reader = Client::connect_read_only(cx.steady_config()).await?;
    let read = async |key, scope| {
        let changes = history(&reader, key, scope, Since::Version(first)).await?;
        anyhow::Ok(changes.iter().map(describe).collect::<Vec<_>>())
    };
    let below = ["added /a/b=2", "updated /a/b=4", "removed /a/b"];
    same("the key's changes", read("/a", Scope::Key).await?, ["added /a=1"])?;
    same("its descendants' changes", read("/a", Scope::Descendants).await?, below)?;
    let all = [
        "added /a=1",
        "added /a/b=2",
        "added /ab=3",
        "updated /a/b=4",
        "removed /a/b",
        "added /member=5",
        "removed /member",
    ];
    same("all changes", read("/", Scope::Tree).await?, all)?;
    let future = history(&reader, "/", Scope::Tree, Since::Version(Version::new(u64::MAX))).await?;
    same("the changes since a version that is still to come", future, [])?;
    Ok(reader.close().await?)
}

async fn a_history_by_time_is_given_or_refused(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let version = client.put("/key", "1").await?;
    client.delete("/key").await?;
    let result = history(&client, "/key", Scope::Key, Since::Ago(Duration::from_secs(60))).await;
    if !cx.capabilities().has_history {
        refused("a history by time", result, ErrorKind::Unsupported)?;
        let by_version = history(&client, "/key", Scope::Key, Since::Version(version)).await;
        return refused("a history by version", by_version, ErrorKind::Unsupported).map(drop);
    }
    let Some(changes) = unless_refused(result, ErrorKind::Unsupported)? else { return Ok(()) };
    let described: Vec<_> = changes.iter().map(|it| (describe(it), it.time.is_some())).collect();
    let expected = ["added /key=1", "removed /key"].map(|change| (change.to_owned(), true));
    same("the changes, and whether each has a time", described, expected)?;
    let latest = || async {
        let since = Since::Ago(Duration::from_millis(1));
        Ok(history(&client, "/key", Scope::Key, since).await?.len())
    };
    eventually("how many changes the last millisecond had", latest, 0).await
}

async fn a_long_history_is_whole_after_an_outage(cx: Context) -> Result<()> {
    let (writer, mut reader) = (cx.client().await?, Remote::patient(&cx).await?);
    let first = writer.put("/start", "").await?;
    let keys: Vec<_> = (0..2100).map(|number| format!("/keys/{number:04}")).collect();
    fill(&writer, &keys).await?;

    reader.fail(Fault::Cut);
    let client = reader.client.clone();
    let mend = async {
        let is_connected = || async { Ok(client.state() == ConnectionState::Connected) };
        eventually("whether the reader is connected", is_connected, false).await?;
        reader.link.heal();
        anyhow::Ok(())
    };
    let read = history(&client, "/keys", Scope::Tree, Since::Version(first));
    let (changes, mended) = tokio::join!(read, mend);
    mended?;
    let changes = changes?;
    same("whether the versions are in order", changes.is_sorted_by_key(|it| it.version), true)?;
    let mut changed: Vec<_> = changes.iter().map(|change| change.key.to_string()).collect();
    changed.sort();
    same("the keys that were changed", changed, keys)
}

async fn a_history_has_the_versions_that_applications_see(cx: Context) -> Result<()> {
    let operator = cx.client().await?;
    let old = operator.put("/old", "").await?;
    operator.raise_revision(old.get() + 1_000_000).await?;
    let client = cx.client().await?;
    client.put("/key", "1").await?;
    client.put("/key", "2").await?;
    let version = entry(&client, "/key").await?.version;

    let changes = history(&client, "/key", Scope::Key, Since::Version(version)).await?;
    let changes: Vec<_> = changes.iter().map(|it| (describe(it), it.version)).collect();
    same("the changes since a raised version", changes, [("updated /key=2".to_owned(), version)])?;
    let first_page = client.history("/old", Scope::Key, Since::Version(old)).try_next().await?;
    let follows_gap = first_page.map(|page| page.follows_gap);
    same("whether a version from before the raise gives a gap", follows_gap, Some(true))
}

async fn history(
    client: &Client,
    key: &str,
    scope: Scope,
    since: Since,
) -> api::Result<Vec<PastChange>> {
    client.history(key, scope, since).map_ok(|page| page.changes).try_concat().await
}

/// A change as `added key=value`, `updated key=value` or `removed key`.
fn describe(change: &PastChange) -> String {
    let Some(value) = &change.value else { return format!("removed {}", change.key) };
    let verb = if change.is_creation { "added" } else { "updated" };
    format!("{verb} {}={}", change.key, String::from_utf8_lossy(value))
}
