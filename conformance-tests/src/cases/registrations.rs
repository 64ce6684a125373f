//! Ephemeral keys that the client keeps published.

use anyhow::Result;
use rollkeep::{ErrorKind, Scope};

use crate::{
    Case,
    case::case,
    check::{eventually, refused, same, soon},
    context::Context,
    view::{Events, content, entry, keys, value},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "registrations",
            peers_see_a_registration_come_change_and_go,
            "A registration is an ephemeral key, which peers see added, updated and removed."
        ),
        case!("registrations", dropping_withdraws, "Dropping a registration withdraws it."),
        case!(
            "registrations",
            a_successor_takes_the_key_over,
            "`register` takes a key over from another session at once: peers see a leave and a join."
        ),
        case!(
            "registrations",
            a_predecessor_changes_nothing,
            "A registration that was taken over cannot update or remove its successor's key."
        ),
        case!(
            "registrations",
            an_operators_delete_is_final,
            "A registration that an operator deletes reports that it is lost, and stays deleted."
        ),
    ]
}

async fn peers_see_a_registration_come_change_and_go(cx: Context) -> Result<()> {
    let [member, peer] = cx.clients().await?;
    let mut events = Events::of(&peer, "/nodes", Scope::Descendants).await?;
    let registration = member.register("/nodes/a", "idle").await?;
    same("the owner", entry(&peer, "/nodes/a").await?.owner, Some(member.session().id))?;
    events.expect("added /nodes/a=idle").await?;
    registration.update("busy").await?;
    events.expect("updated /nodes/a=busy").await?;
    same("it is held", registration.is_held(), true)?;
    registration.withdraw().await?;
    same("the value after the withdrawal", value(&peer, "/nodes/a").await?, None)?;
    events.expect("removed /nodes/a=busy").await
}

async fn dropping_withdraws(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    drop(client.register("/member", "").await?);
    eventually("the keys", || keys(&client, "/"), [""; 0]).await
}

async fn a_successor_takes_the_key_over(cx: Context) -> Result<()> {
    let [old, new, peer] = cx.clients().await?;
    let first = old.register("/member", "same").await?;
    let mut events = Events::of(&peer, "/member", Scope::Key).await?;
    let second = new.register("/member", "same").await?;
    same("the owner", entry(&peer, "/member").await?.owner, Some(new.session().id))?;
    events.expect("removed /member=same").await?;
    events.expect("added /member=same").await?;
    soon("the old registration's loss", first.lost()).await?;
    same("the old and the new are held", [first.is_held(), second.is_held()], [false, true])
}

async fn a_predecessor_changes_nothing(cx: Context) -> Result<()> {
    let [old, new] = cx.clients().await?;
    let (updated, withdrawn) = (old.register("/a", "old").await?, old.register("/b", "old").await?);
    let _left_open = old.register("/c", "old").await?;
    let _c = new.register("/c", "new").await?;
    // Each acts at once, perhaps before it has heard of its successor.
    let _a = new.register("/a", "new").await?;
    refused("the old update", updated.update("stolen").await, ErrorKind::Lost)?;
    let _b = new.register("/b", "new").await?;
    withdrawn.withdraw().await?;
    old.close().await?;
    same("the content", content(&new, "/").await?, ["/a=new", "/b=new", "/c=new"])
}

async fn an_operators_delete_is_final(cx: Context) -> Result<()> {
    let [member, operator] = cx.clients().await?;
    let registration = member.register("/member", "up").await?;
    operator.delete("/member").await?;
    soon("the registration's loss", registration.lost()).await?;
    refused("an update", registration.update("back").await, ErrorKind::Lost)?;
    same("the value", value(&operator, "/member").await?, None)
}
