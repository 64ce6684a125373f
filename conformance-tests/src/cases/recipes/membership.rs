use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{Stream, TryStreamExt};
use rollkeep::{
    ErrorKind,
    group::{GroupEvent, Loss},
};

use crate::{
    Case,
    case::case,
    check::{eventually, refused, same, soon},
    context::Context,
};

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            "groups",
            a_clean_departure_is_told_from_a_crash,
            "A group reports members joining, changing and leaving, and how each left."
        ),
        case!(
            "groups",
            a_restart_is_left_then_joined,
            "A restart under the same name replaces the old member, and is reported as a leave and a join."
        ),
        case!(
            "groups",
            undecodable_metadata_hides_no_one_else,
            "One member's undecodable metadata is reported, and hides no one else."
        ),
        case!(
            "groups",
            metadata_is_refreshed_on_a_timer,
            "A member's timer keeps its metadata current."
        ),
    ]
}

/// Checks the next events, leaving out the marks of being in sync.
pub(super) async fn hears(
    events: &mut (impl Stream<Item = rollkeep::Result<GroupEvent<u32>>> + Unpin),
    expected: &[&str],
) -> Result<()> {
    let mut heard = Vec::new();
    while heard.len() < expected.len() {
        let what = format!("the group's events {expected:?}, of which {heard:?} came");
        heard.push(match soon(&what, events.try_next()).await??.context("the events ended")? {
            GroupEvent::Joined { peer, .. } => format!("joined {} {}", peer.name, peer.metadata),
            GroupEvent::Updated { peer, .. } => format!("updated {} {}", peer.name, peer.metadata),
            GroupEvent::Left { peer, departure: how, .. } => {
                format!("left {} {} {how:?}", peer.name, peer.metadata)
            }
            GroupEvent::Undecodable { name, .. } => format!("undecodable {name}"),
            _ => continue,
        });
    }
    same("the group's events", heard, expected)
}

async fn a_clean_departure_is_told_from_a_crash(cx: Context) -> Result<()> {
    let (observer, process) = (cx.client().await?, cx.client().await?);
    let group = process.group("/g")?;
    let polite = group.join("polite", &1).await?;
    let mut events = observer.group("/g")?.events().await?;
    hears(&mut events, &["joined polite 1"]).await?;
    let _abrupt = group.join("abrupt", &2).await?;
    hears(&mut events, &["joined abrupt 2"]).await?;
    polite.update(&3).await?;
    hears(&mut events, &["updated polite 3"]).await?;
    polite.leave().await?;
    hears(&mut events, &["left polite 3 Clean"]).await?;
    process.close().await?;
    hears(&mut events, &["left abrupt 2 Crash"]).await
}

async fn a_restart_is_left_then_joined(cx: Context) -> Result<()> {
    let (first, second) = (cx.client().await?, cx.client().await?);
    let mut member = first.group("/g")?.join("node", &0).await?;
    let mut events = first.group("/g")?.events().await?;
    hears(&mut events, &["joined node 0"]).await?;
    // In another process, then again in that one.
    for run in 1..=2 {
        let successor = second.group("/g")?.join("node", &run).await?;
        let expected = [format!("left node {} Crash", run - 1), format!("joined node {run}")];
        hears(&mut events, &[&expected[0], &expected[1]]).await?;
        same("why the old member is out", soon("its loss", member.lost()).await?, Loss::Displaced)?;
        refused("the old member's update", member.update(&9).await, ErrorKind::Lost)?;
        member = successor;
    }
    Ok(())
}

async fn undecodable_metadata_hides_no_one_else(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let _odd = client.group("/g")?.join("odd", &"not a number").await?;
    let _foreign = client.register("/g/members/other", "not JSON").await?;
    let group = client.group::<u32>("/g")?;
    let _sound = group.join("sound", &1).await?;
    hears(&mut group.events().await?, &["undecodable odd", "undecodable other", "joined sound 1"])
        .await?;
    let view = group.view().await?;
    let names: Vec<_> = view.members().iter().map(|peer| peer.name.clone()).collect();
    same("the members", names, ["sound"])?;
    same("the errors of the view", view.undecodable().len(), 2)
}

async fn metadata_is_refreshed_on_a_timer(cx: Context) -> Result<()> {
    let group = cx.client().await?.group("/g")?;
    let view = &group.view().await?;
    let mut member = group.join("node", &0).await?;
    let mut samples = 1..=3;
    member.refresh_every(Duration::from_millis(20), move || samples.next().unwrap_or(3));
    let metadata = || async { Ok(view.get("node").map(|peer| peer.metadata)) };
    eventually("the metadata", metadata, Some(3)).await?;
    member.leave().await?;
    eventually("the metadata after leaving", metadata, None).await
}
