//! Versions, conditions, transactions and what a read sees.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::{join_all, try_join_all};
use rollkeep::{Client, ErrorKind, Transaction};

use crate::{
    Case,
    case::case,
    check::{refused, rising, same, unless_refused},
    context::Context,
    view::{content, entry, keys, value},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "writes",
            versions_rise,
            "A key's version rises with each write, whatever its value."
        ),
        case!(
            "writes",
            versions_never_repeat,
            "A version never repeats for a key, not even after delete and re-create."
        ),
        case!(
            "writes",
            compare_and_set_compares_the_version,
            "Compare-and-set succeeds only on the key's present version."
        ),
        case!(
            "writes",
            racing_compare_and_sets_lose_no_update,
            "Of the compare-and-sets on one version, at most one succeeds."
        ),
        case!(
            "writes",
            create_refuses_a_key_that_exists,
            "`create` refuses a key that exists, so of several at once exactly one succeeds."
        ),
        case!("writes", a_put_keeps_the_owner, "`put` and compare-and-set keep an existing owner."),
        case!(
            "writes",
            each_condition_is_checked,
            "A transaction can require that a key exists, is absent, has a version, or is its own."
        ),
        case!(
            "writes",
            a_transaction_is_all_or_nothing,
            "A transaction's writes are all applied, with one version, or none is."
        ),
        case!(
            "writes",
            conditions_hold_until_the_writes,
            "No other commit comes between a transaction's conditions and its writes."
        ),
        case!(
            "writes",
            concurrent_writes_keep_their_own_outcomes,
            "Writes that one client makes at once each succeed or fail on their own."
        ),
        case!(
            "writes",
            reads_see_every_answered_commit,
            "A read sees every commit that was answered before it, to whichever client."
        ),
        case!(
            "writes",
            cancelled_writes_lose_no_other,
            "Whatever writes are cancelled, every write that was acknowledged is there."
        ),
        case!(
            "writes",
            the_revision_can_be_raised,
            "After `raise_revision`, versions and tokens are above the given number."
        ),
    ]
}

async fn versions_rise(cx: Context) -> Result<()> {
    let clients = cx.clients::<2>().await?;
    let mut versions = Vec::new();
    for (client, text) in clients.iter().cycle().zip(["", "a", "a", "b", ""]) {
        let version = client.put("/key", text).await?;
        same("the version that is read", entry(client, "/key").await?.version, version)?;
        versions.push(version);
    }
    rising("the versions", &versions)?;
    let before = entry(&clients[0], "/key").await?;
    same("the version of the creation", before.created, versions[0])?;
    clients[0].put("/key/child", "").await?;
    same("the entry after a write below it", entry(&clients[0], "/key").await?, before)
}

async fn versions_never_repeat(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let mut versions = Vec::new();
    for _ in 0..3 {
        let version = client.create("/key", "same").await?;
        for &stale in &versions {
            let result = client.compare_and_set("/key", stale, "stale").await;
            refused("a version from before the delete", result, ErrorKind::ConditionFailed)?;
        }
        versions.push(version);
        client.delete("/key").await?;
    }
    rising("the versions", &versions)
}

async fn compare_and_set_compares_the_version(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let first = client.put("/key", "1").await?;
    let second = client.compare_and_set("/key", first, "2").await?;
    let stale = client.compare_and_set("/key", first, "3").await;
    refused("a stale version", stale, ErrorKind::ConditionFailed)?;
    let absent = client.compare_and_set("/absent", second, "3").await;
    refused("an absent key", absent, ErrorKind::ConditionFailed)?;
    same("the content", content(&client, "/").await?, ["/key=2"])
}

async fn racing_compare_and_sets_lose_no_update(cx: Context) -> Result<()> {
    const EACH: usize = 10;
    let clients = cx.clients::<4>().await?;
    clients[0].put("/counter", "0").await?;
    let count = async |client: &Client| {
        let mut done = 0;
        while done < EACH {
            let old = entry(client, "/counter").await?;
            let next = (old.json::<usize>()? + 1).to_string();
            let result = client.compare_and_set("/counter", old.version, next).await;
            done += usize::from(unless_refused(result, ErrorKind::ConditionFailed)?.is_some());
        }
        anyhow::Ok(())
    };
    try_join_all(clients.iter().map(count)).await?;
    same(
        "the counter",
        entry(&clients[0], "/counter").await?.json::<usize>()?,
        EACH * clients.len(),
    )
}

async fn create_refuses_a_key_that_exists(cx: Context) -> Result<()> {
    let clients = cx.clients::<4>().await?;
    for round in 0..8 {
        let key = format!("/{round}/new/key");
        let create = async |client: &Client| {
            unless_refused(client.create(&key, "").await, ErrorKind::ConditionFailed)
        };
        let winners: Vec<_> =
            try_join_all(clients.iter().map(create)).await?.into_iter().flatten().collect();
        same("the creates that succeeded", winners, [entry(&clients[0], &key).await?.version])?;
    }
    Ok(())
}

async fn a_put_keeps_the_owner(cx: Context) -> Result<()> {
    let [owner, other] = cx.clients().await?;
    owner.commit(Transaction::new().put_ephemeral("/key", "1")).await?;
    let version = other.put("/key", "2").await?;
    same("the owner after a put", entry(&other, "/key").await?.owner, Some(owner.session().id))?;
    other.compare_and_set("/key", version, "3").await?;
    same("after a compare-and-set", entry(&other, "/key").await?.owner, Some(owner.session().id))?;
    owner.close().await?;
    same("the value once its owner has gone", value(&other, "/key").await?, None)
}

async fn each_condition_is_checked(cx: Context) -> Result<()> {
    let [client, other] = cx.clients().await?;
    let old = client.put("/dir/plain", "1").await?;
    let new = client.put("/dir/plain", "2").await?;
    client.commit(Transaction::new().put_ephemeral("/mine", "")).await?;
    other.commit(Transaction::new().put_ephemeral("/theirs", "")).await?;
    let begin = Transaction::new;
    let conditions = [
        ("a key exists", begin().if_exists("/dir/plain"), true),
        ("an absent key exists", begin().if_exists("/no/key"), false),
        ("a directory exists", begin().if_exists("/dir"), false),
        ("an absent key is absent", begin().if_absent("/no/key"), true),
        ("a directory is absent", begin().if_absent("/dir"), true),
        ("a key below an ephemeral one is absent", begin().if_absent("/mine/x"), true),
        ("a key is absent", begin().if_absent("/dir/plain"), false),
        ("the present version", begin().if_version("/dir/plain", new), true),
        ("an old version", begin().if_version("/dir/plain", old), false),
        ("its own key is its own", begin().if_owned("/mine"), true),
        ("another's key is its own", begin().if_owned("/theirs"), false),
        ("a persistent key is its own", begin().if_owned("/dir/plain"), false),
        ("an absent key is its own", begin().if_owned("/no/key"), false),
    ];
    for (what, transaction, holds) in conditions {
        let result = client.commit(transaction.put("/written", what)).await;
        let committed = unless_refused(result, ErrorKind::ConditionFailed)?.is_some();
        let written = value(&client, "/written").await?.as_deref() == Some(what);
        same(&format!("(committed, written) if {what}"), (committed, written), (holds, holds))?;
    }
    Ok(())
}

async fn a_transaction_is_all_or_nothing(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    client.commit(Transaction::new().put("/changed", "old").put("/deleted/key", "old")).await?;
    let before = client.list("/").await?;
    let writes = || Transaction::new().put("/changed", "new").put("/new/key", "new");
    let failed = client.commit(writes().if_exists("/changed").if_exists("/absent")).await;
    refused("a failing condition", failed, ErrorKind::ConditionFailed)?;
    refused(
        "an illegal last write",
        client.commit(writes().delete("/deleted")).await,
        ErrorKind::TreeRule,
    )?;
    same("the entries after two refusals", client.list("/").await?, before)?;

    let version = client.commit(writes().delete("/deleted/key")).await?;
    same("the content", content(&client, "/").await?, ["/changed=new", "/new/key=new"])?;
    let versions: Vec<_> = client.list("/").await?.iter().map(|entry| entry.version).collect();
    same("the versions", versions, [version; 2])
}

async fn conditions_hold_until_the_writes(cx: Context) -> Result<()> {
    let [left, right] = cx.clients().await?;
    for round in 0..20 {
        let [a, b] = ["a", "b"].map(|name| format!("/{round}/{name}/key"));
        let claim = async |client: &Client, own: &str, other: &str| {
            let result = client.commit(Transaction::new().if_absent(other).put(own, "")).await;
            anyhow::Ok(usize::from(unless_refused(result, ErrorKind::ConditionFailed)?.is_some()))
        };
        let (first, second) = tokio::try_join!(claim(&left, &a, &b), claim(&right, &b, &a))?;
        same("successes of two commits that rule each other out", first + second, 1)?;
    }
    Ok(())
}

async fn concurrent_writes_keep_their_own_outcomes(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let all: Vec<String> = (0..20).map(|index| format!("/key/{index:02}")).collect();
    let thrice = all.iter().flat_map(|key| [key; 3]);
    let results = join_all(thrice.map(|key| client.create(key, ""))).await;
    let mut versions = Vec::new();
    for result in results {
        versions.extend(unless_refused(result, ErrorKind::ConditionFailed)?);
    }
    let stored: Vec<_> = client.list("/").await?.iter().map(|entry| entry.version).collect();
    same("the versions of the creates that succeeded", versions, stored)?;

    let mut versions = try_join_all((0..20).map(|_| client.put("/one", ""))).await?;
    versions.sort();
    rising("the sorted versions of puts to one key", &versions)
}

async fn reads_see_every_answered_commit(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    for round in 0..15 {
        let text = round.to_string();
        writer.put("/dir/key", &text).await?;
        same("the value after a put", value(&reader, "/dir/key").await?, Some(text))?;
        writer.put("/dir/other", "").await?;
        same("the keys after a put", keys(&reader, "/dir").await?, ["/dir/key", "/dir/other"])?;
        writer.delete("/dir/other").await?;
        same("the children after a delete", reader.children("/dir").await?, ["key"])?;
    }
    Ok(())
}

async fn cancelled_writes_lose_no_other(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    let mut random = cx.random()?;
    let mut acknowledged = Vec::new();
    for round in 0..20 {
        let write = |index| {
            let time_limit =
                if index == 0 { Duration::MAX } else { Duration::from_millis(random.u64(..8)) };
            let (key, writer) = (format!("/{round}-{index}"), &writer);
            async move { (tokio::time::timeout(time_limit, writer.put(&key, "")).await, key) }
        };
        for (result, key) in join_all((0..4).rev().map(write)).await {
            if let Ok(result) = result {
                acknowledged.push((result.context("a write that was not cancelled")?, key));
            }
        }
    }
    for (version, key) in acknowledged {
        same(
            &format!("the version of {key}"),
            reader.get(&key).await?.map(|it| it.version),
            Some(version),
        )?;
    }
    Ok(())
}

async fn the_revision_can_be_raised(cx: Context) -> Result<()> {
    let operator = cx.client().await?;
    let floor = operator.put("/key", "").await?.get() + 1_000_000_000;
    operator.raise_revision(floor).await?;
    // This waits for the operator's new session. One that is still opening when the case ends cannot
    // be closed, and would stay in the store until it expires.
    let own_version = operator.put("/key", "").await?;
    rising("the number, then the operator's version", &[floor, own_version.get()])?;
    let client = cx.client().await?;
    let version = client.put("/key", "").await?;
    let token = client.lock("/lock").acquire().await?.token();
    rising("the number, then a version", &[floor, version.get()])?;
    rising("the number, then a token", &[floor, token.get()])?;
    client.compare_and_set("/key", version, "").await?;
    Ok(())
}
