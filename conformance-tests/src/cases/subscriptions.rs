//! Subscriptions and the mirror.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use rollkeep::{Client, Entry, Event, Scope, Transaction, Version};

use crate::{
    Case,
    case::{Need, case},
    check::{eventually, rising, same, soon},
    context::Context,
    view::{Events, fill},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "subscriptions",
            the_present_entries_come_first,
            "A subscription gives the present entries, a marker that it is in sync, then changes."
        ),
        case!(
            "subscriptions",
            each_scope_has_its_own_keys,
            "The scope is the key, its descendants at any depth, or both."
        ),
        case!(
            "subscriptions",
            neighbours_are_not_reported,
            "A subscription to `/a` reports `/a/b`, but not `/ab` or `/A`."
        ),
        case!(
            "subscriptions",
            removed_carries_the_last_value,
            "`Removed` carries the last value seen, and a key can come back after it."
        ),
        case!(
            "subscriptions",
            directories_make_no_events,
            "An implicit directory makes no event until a value is put on it."
        ),
        case!(
            "subscriptions",
            a_change_of_owner_is_removed_then_added,
            "A change of owner is `Removed`, then `Added`."
        ),
        case!(
            "subscriptions",
            every_change_arrives_in_commit_order,
            "A subscriber that keeps up sees every change, short-lived keys too, in commit order."
        )
        .needs(Need::EveryChange),
        case!(
            "subscriptions",
            concurrent_writes_arrive_once_in_one_order,
            "Every subscriber sees each of many writers' changes once, and in the same order."
        )
        .needs(Need::EveryChange),
        case!(
            "subscriptions",
            nothing_falls_between_snapshot_and_events,
            "A subscription made during writes misses nothing between its snapshot and its events."
        ),
        case!(
            "subscriptions",
            the_view_converges_on_the_store,
            "Each key's events are in order, and applying them converges on the store's content."
        ),
        case!(
            "subscriptions",
            a_slow_subscriber_delays_no_other,
            "A subscriber that does not read delays no other, and converges when it does."
        ),
        case!(
            "subscriptions",
            a_mirror_follows_the_store,
            "A mirror is a local copy of a subtree."
        ),
    ]
}

async fn the_present_entries_come_first(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    writer.commit(Transaction::new().put("/a/old", "0").put("/a/gone", "0")).await?;
    writer
        .commit(
            Transaction::new().put("/a/old", "1").put_ephemeral("/a/b/c", "2").delete("/a/gone"),
        )
        .await?;
    let mut events = Events::of(&reader, "/a", Scope::Tree).await?;
    same("the present entries", &events.present[..], ["/a/b/c=2", "/a/old=1"])?;
    same("their versions and owners", events.entries(), writer.list("/a").await?)?;
    writer.put("/a/new", "3").await?;
    events.expect("added /a/new=3").await?;
    writer.put("/a/old", "1").await?;
    events.expect("updated /a/old=1").await?;
    same("their versions and owners afterwards", events.entries(), writer.list("/a").await?)
}

async fn each_scope_has_its_own_keys(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    writer.commit(Transaction::new().put("/a", "0").put("/a/b/c", "0")).await?;
    let mut key = Events::of(&reader, "/a", Scope::Key).await?;
    let mut below = Events::of(&reader, "/a", Scope::Descendants).await?;
    let mut tree = Events::of(&reader, "/a", Scope::Tree).await?;
    same("the key's snapshot", &key.present[..], ["/a=0"])?;
    same("the descendants' snapshot", &below.present[..], ["/a/b/c=0"])?;
    same("the tree's snapshot", &tree.present[..], ["/a=0", "/a/b/c=0"])?;
    for round in 1..=2 {
        for (written, own) in [("/a", &mut key), ("/a/b/c", &mut below)] {
            writer.put(written, round.to_string()).await?;
            let event = format!("updated {written}={round}");
            tokio::try_join!(own.expect(&event), tree.expect(&event))?;
        }
    }
    drop((key, below));
    writer.put("/a/b/c", "alone").await?;
    tree.expect("updated /a/b/c=alone").await
}

async fn neighbours_are_not_reported(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    let mut events = Events::of(&reader, "/a", Scope::Tree).await?;
    for key in ["/ab", "/A", "/A/b", "/a /b", "/a0", "/a/b"] {
        writer.put(key, "1").await?;
    }
    events.expect("added /a/b=1").await
}

async fn removed_carries_the_last_value(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    let mut events = Events::of(&reader, "/not/yet/there", Scope::Key).await?;
    for _ in 0..2 {
        writer.put("/not/yet/there", "first").await?;
        events.expect("added /not/yet/there=first").await?;
        writer.put("/not/yet/there", "last").await?;
        events.expect("updated /not/yet/there=last").await?;
        writer.delete_tree("/not").await?;
        events.expect("removed /not/yet/there=last").await?;
    }
    Ok(())
}

async fn directories_make_no_events(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    let mut events = Events::of(&reader, "/", Scope::Tree).await?;
    writer.put("/a/b/c", "").await?;
    events.expect("added /a/b/c=").await?;
    writer.put("/a", "").await?;
    events.expect("added /a=").await?;
    writer.delete("/a/b/c").await?;
    events.expect("removed /a/b/c=").await?;
    writer.delete("/a").await?;
    events.expect("removed /a=").await
}

async fn a_change_of_owner_is_removed_then_added(cx: Context) -> Result<()> {
    let [first, second] = cx.clients().await?;
    first.put("/key", "0").await?;
    let mut events = Events::of(&first, "/key", Scope::Key).await?;
    for (owner, before, after) in [(&first, "0", "1"), (&second, "1", "2")] {
        owner.commit(Transaction::new().put_ephemeral("/key", after)).await?;
        events.expect(&format!("removed /key={before}")).await?;
        events.expect(&format!("added /key={after}")).await?;
    }
    second.commit(Transaction::new().put_ephemeral("/key", "3")).await?;
    events.expect("updated /key=3").await
}

async fn every_change_arrives_in_commit_order(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    let mut events = Events::of(&reader, "/", Scope::Tree).await?;
    let mut expected = Vec::new();
    for round in 0..15 {
        for (key, verb, text) in
            [("/b", "added", "x"), ("/a", "added", "y"), ("/b", "updated", "z")]
        {
            writer.put(key, format!("{text}{round}")).await?;
            expected.push(format!("{verb} {key}={text}{round}"));
        }
        for (key, text) in [("/b", "z"), ("/a", "y")] {
            writer.delete(key).await?;
            expected.push(format!("removed {key}={text}{round}"));
        }
    }
    for event in expected {
        events.expect(&event).await?;
    }
    Ok(())
}

async fn concurrent_writes_arrive_once_in_one_order(cx: Context) -> Result<()> {
    let clients = cx.clients::<3>().await?;
    let mut subscribers =
        try_join_all(clients.iter().map(|it| Events::of(it, "/", Scope::Tree))).await?;
    let write = async |(index, client): (usize, &Client)| {
        let put = |round: usize| client.put(format!("/{}", (index + round) % 5), "");
        try_join_all((0..30).map(put)).await
    };
    let mut written: Vec<Version> =
        try_join_all(clients.iter().enumerate().map(write)).await?.concat();
    written.sort();
    let mut orders = Vec::new();
    for events in &mut subscribers {
        let mut seen = Vec::new();
        while seen.len() < written.len() {
            seen.extend(events.next().await?.entry().map(|it| (it.version, it.key.clone())));
        }
        same(
            "the versions heard of",
            seen.iter().map(|it| it.0).collect::<Vec<_>>(),
            &written[..],
        )?;
        orders.push(seen);
        same("a subscriber's order, beside the first's", orders.last(), orders.first())?;
    }
    Ok(())
}

async fn nothing_falls_between_snapshot_and_events(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    let subscribed = Cell::new(false);
    let write = async {
        for index in (0..).take_while(|_| !subscribed.get()) {
            // Each key is written once, so no later write makes up for one that was missed.
            let put = |half| writer.put(format!("/{half}/{index}"), "");
            tokio::try_join!(put("a"), put("z"))?;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        anyhow::Ok(())
    };
    let subscribe = async {
        let mut subscribers = Vec::new();
        for round in 0..10 {
            reader.put(format!("/round/{round}"), "").await?;
            subscribers.push(Events::of(&reader, "/", Scope::Tree).await?);
        }
        subscribed.set(true);
        anyhow::Ok(subscribers)
    };
    let ((), subscribers) = tokio::try_join!(write, subscribe)?;
    let content = writer.list("/").await?;
    for mut events in subscribers {
        events.converge_on(&content).await?;
    }
    Ok(())
}

async fn the_view_converges_on_the_store(cx: Context) -> Result<()> {
    let [first, second, reader] = cx.clients().await?;
    let mut events = Events::of(&reader, "/", Scope::Tree).await?;
    let mut random = cx.random()?;
    let churn = async |client: &Client, mut random: fastrand::Rng| {
        for round in 0..60 {
            let key = format!("/{}/{}", random.u8(..2), random.u8(..3));
            let (change, text) = (Transaction::new(), round.to_string());
            let change = match random.u8(..4) {
                0 => change.delete(key),
                1 => change.put_ephemeral(key, text),
                _ => change.put(key, text),
            };
            client.commit(change).await?;
        }
        anyhow::Ok(client.put("/done", "").await?)
    };
    tokio::try_join!(churn(&first, random.fork()), churn(&second, random.fork()))?;
    second.close().await?;
    first.put("/end", "").await?;
    let mut versions = BTreeMap::<_, Vec<Version>>::new();
    for event in events.converge_on(&first.list("/").await?).await? {
        if let Event::Added { entry, .. } | Event::Updated { entry, .. } = event {
            versions.entry(entry.key).or_default().push(entry.version);
        }
    }
    versions
        .iter()
        .try_for_each(|(key, versions)| rising(&format!("the versions of {key}"), versions))
}

async fn a_slow_subscriber_delays_no_other(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    writer.put("/gone", "").await?;
    let mut slow = Events::of(&reader, "/", Scope::Tree).await?;
    let mut quick = Events::of(&reader, "/", Scope::Tree).await?;
    let keys: Vec<String> = (0..100).map(|index| format!("/busy/{index}")).collect();
    for _ in 0..30 {
        fill(&writer, &keys).await?;
    }
    writer.delete("/gone").await?;
    let content = writer.list("/").await?;
    quick.converge_on(&content).await?;
    slow.converge_on(&content).await.map(drop)
}

async fn a_mirror_follows_the_store(cx: Context) -> Result<()> {
    let [writer, reader] = cx.clients().await?;
    writer
        .commit(Transaction::new().put("/nodes/a", "1").put("/nodes/b", "1").put("/other", ""))
        .await?;
    let mut mirror = reader.mirror("/nodes").await?;
    same("the entries at the start", mirror.entries(), writer.list("/nodes").await?)?;
    writer
        .commit(Transaction::new().put("/nodes/a", "2").delete("/nodes/b").put("/nodes/c/d", "3"))
        .await?;
    soon("the mirror's change", mirror.changed()).await??;
    let content: Vec<Entry> = writer.list("/nodes").await?;
    eventually("the entries", async || Ok(mirror.entries()), content).await
}
