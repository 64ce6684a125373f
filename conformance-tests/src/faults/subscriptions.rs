//! Subscriptions over a link that fails, and under writers whose links are slow.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{
    FutureExt, TryStreamExt,
    future::{try_join, try_join_all},
};
use rollkeep::{
    Client, ConnectionState, ErrorKind, Event, Key, Scope, Subscription, Transaction, Version,
};

use super::remote::Remote;
use crate::{
    Case,
    case::case,
    check::{eventually, rising, same, soon, within},
    context::Context,
    proxy::Fault,
    view::{Events, describe},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "faults",
            a_resync_gives_exactly_the_difference,
            "A subscriber that was cut off is told exactly what changed, removals included."
        ),
        case!(
            "faults",
            a_silenced_watch_catches_up,
            "A subscriber catches up after its connection drops a change without closing."
        ),
        case!(
            "faults",
            slow_writers_hide_no_change,
            "Under quick and slow writers, every subscriber sees every change once, in one order; \
             where changes merge, each key's are in order and end with the last."
        ),
        case!(
            "faults",
            a_cut_off_mirror_says_that_it_is_stale,
            "A mirror says why it may be out of date, from a fault until it has caught up."
        ),
    ]
}

async fn a_resync_gives_exactly_the_difference(cx: Context) -> Result<()> {
    let (writer, mut remote) = (cx.client().await?, Remote::fragile(&cx).await?);
    for name in ["same", "changed", "rewritten", "removed", "deep/removed"] {
        writer.put(format!("/keys/{name}"), "old").await?;
    }
    let _owned = writer.register("/keys/taken", "old").await?;
    let mut keys = Events::of(&remote.client, "/keys", Scope::Descendants).await?;

    remote.fail(Fault::Cut);
    remote.reports(ConnectionState::Disconnected).await?;
    same("the next event while it is cut off", keys.next().now_or_never().transpose()?, None)?;
    for (name, value) in [("changed", "1"), ("changed", "new"), ("rewritten", "old")] {
        writer.put(format!("/keys/{name}"), value).await?;
    }
    writer.commit(Transaction::new().put("/keys/added", "new").put("/keys/brief", "")).await?;
    for name in ["removed", "deep/removed", "brief"] {
        writer.delete(format!("/keys/{name}")).await?;
    }
    let _taken = cx.client().await?.register("/keys/taken", "new").await?;
    remote.recover().await?;

    let events = keys.converge_on(&writer.list("/keys").await?).await?;
    same("the event after the difference", keys.next().await?, Event::Synced)?;
    same("whether all are marked as a resync", events.iter().all(Event::is_resync), true)?;
    let mut events: Vec<_> = events.iter().filter_map(describe).collect();
    events.sort();
    let expected = [
        "added /keys/added=new",
        "added /keys/taken=new",
        "removed /keys/deep/removed=old",
        "removed /keys/removed=old",
        "removed /keys/taken=old",
        "updated /keys/changed=new",
        "updated /keys/rewritten=old",
    ];
    same("the events after the gap, sorted", events, expected)
}

/// The session outlasts the fault, so only the watch itself can notice it.
async fn a_silenced_watch_catches_up(cx: Context) -> Result<()> {
    let (writer, mut remote) = (cx.client().await?, Remote::steady(&cx).await?);
    writer.put("/keys/removed", "old").await?;
    let mirror = remote.client.mirror("/keys").await?;

    remote.fail(Fault::BlackHole);
    writer.commit(Transaction::new().delete("/keys/removed").put("/keys/added", "new")).await?;
    remote.reports(ConnectionState::Suspended).await?;
    remote.link.heal();
    remote.settle().await?;

    eventually("the mirror", async || Ok(mirror.entries()), writer.list("/keys").await?).await
}

const WRITERS: usize = 4;
const BURSTS: usize = 10;
const BURST_KEYS: usize = 8;

async fn slow_writers_hide_no_change(cx: Context) -> Result<()> {
    let writers = try_join_all((0..WRITERS).map(|_| Remote::steady(&cx))).await?;
    for (writer, delay) in writers.iter().zip([10, 30]) {
        writer.link.set(Fault::Delay(Duration::from_millis(delay)));
    }
    let subscribe = async |_| anyhow::Ok(cx.client().await?.subscribe("/", Scope::Tree).await?);
    let subscriptions = try_join_all((0..3).map(subscribe)).await?;

    let write = try_join_all(writers.iter().enumerate().map(|(n, it)| bursts(&it.client, n)));
    let hear = within(10 * cx.timeout(), "the last of the changes", async {
        try_join_all(subscriptions.into_iter().map(changes)).await
    });
    let (written, heard) = try_join(write, async { hear.await? }).await?;

    let mut written = written.concat();
    written.sort();
    for changes in &heard {
        if cx.capabilities().merges_changes {
            for (_, key) in &written {
                let of_key = changes.iter().filter(|(_, other)| other == key);
                rising(key.as_str(), &of_key.map(|(version, _)| version).collect::<Vec<_>>())?;
            }
        } else {
            same("one subscriber's changes and another's", changes, &heard[0])?;
            same("whether versions rise", changes.is_sorted_by_key(|(version, _)| version), true)?;
            let mut changes = changes.clone();
            changes.sort();
            same("the changes heard and those written", &changes, &written)?;
        }
    }
    Ok(())
}

async fn bursts(client: &Client, writer: usize) -> Result<Vec<(Version, Key)>> {
    let mut written = Vec::new();
    for burst in 1..=BURSTS {
        let put = async |number| {
            let key = Key::parse(&format!("/{writer}/{number}"))?;
            anyhow::Ok((client.put(&key, burst.to_string()).await?, key))
        };
        written.extend(try_join_all((0..BURST_KEYS).map(put)).await?);
    }
    Ok(written)
}

/// What a subscriber hears until every key has had its last burst.
async fn changes(mut events: Subscription) -> Result<Vec<(Version, Key)>> {
    let (mut changes, mut unfinished) = (Vec::new(), WRITERS * BURST_KEYS);
    while unfinished > 0 {
        let event = events.try_next().await?.context("the subscription ended")?;
        if let Some(entry) = event.entry() {
            unfinished -= usize::from(entry.value == BURSTS.to_string());
            changes.push((entry.version, entry.key.clone()));
        }
    }
    Ok(changes)
}

async fn a_cut_off_mirror_says_that_it_is_stale(cx: Context) -> Result<()> {
    let (peer, mut remote) = (cx.client().await?, Remote::fragile(&cx).await?);
    let mirror = remote.client.mirror("/settings").await?;
    remote.fail(Fault::Cut);
    peer.put("/settings/mode", "new").await?;
    let reason = soon("the mirror's staleness", mirror.stale()).await?;
    same("the kind of the reason", reason.kind(), ErrorKind::Unavailable)?;
    remote.reports(ConnectionState::Disconnected).await?;
    remote.link.heal();
    let is_current = async || Ok(mirror.stale_reason().is_none());
    eventually("whether the mirror is current", is_current, true).await?;
    same("its value then", mirror.get("/settings/mode").map(|it| it.value), Some("new".into()))
}
