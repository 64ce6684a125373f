use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use rollkeep::{
    Client, ErrorKind, Fence, Transaction,
    group::{Failovers, Incarnation, Loss},
};
use tokio::time::{Instant, timeout};

use super::membership::hears;
use crate::{
    Case,
    case::case,
    check::{eventually, mismatch, refused, same, soon},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
};

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            "failover",
            one_survivor_claims_after_the_grace,
            "One survivor fails over a member that died before any survivor ran, and leaves no record."
        ),
        case!(
            "failover",
            another_survivor_takes_over_from_a_dead_one,
            "If a survivor is lost, another claims the failover, and only one can complete it."
        ),
        case!(
            "failover",
            a_member_back_before_the_claim_carries_on,
            "A member that returns before its failover begins continues as the same incarnation."
        ),
        case!(
            "failover",
            a_member_back_after_the_claim_is_told,
            "A member that returns after its failover began is told, cannot write, and may join again."
        ),
        case!(
            "failover",
            a_restarted_members_old_incarnation_is_failed_over,
            "After a restart only the old incarnation is failed over. A member that left cleanly is not."
        ),
        case!(
            "failover",
            a_completion_without_a_reply_happens_once,
            "What is committed with a completion happens exactly once, even if its reply is lost."
        ),
        case!(
            "failover",
            a_replaced_member_cannot_write,
            "Once another process has joined under its name, a member's fence is refused, also as text."
        ),
        case!(
            "failover",
            a_deleted_member_cannot_write,
            "Once a member hears that an operator has deleted its key, its fence is refused, also as text."
        ),
        case!(
            "failover",
            a_replaced_member_has_its_grace,
            "A replaced member is failed over only after the grace period, and can leave until then."
        ),
    ]
}

/// How long to watch for a claim that must not be made.
const QUIET: Duration = Duration::from_millis(500);

async fn crash(cx: &Context, name: &str) -> Result<Incarnation> {
    let client = cx.client().await?;
    let member = client.group("/g")?.join(name, &7).await?;
    client.close().await?;
    Ok(member.incarnation())
}

async fn survivor(client: &Client, grace: Duration) -> Result<Failovers<u32>> {
    Ok(client.group("/g")?.failovers(grace).await?)
}

async fn has_nothing_to_claim(failovers: &mut Failovers<u32>) -> Result<()> {
    match timeout(QUIET, failovers.next()).await {
        Ok(claim) => Err(mismatch("a further failover", format_args!("none"), claim?)),
        Err(_) => Ok(()),
    }
}

async fn one_survivor_claims_after_the_grace(cx: Context) -> Result<()> {
    let incarnation = crash(&cx, "node").await?;
    let (client, other, grace) = (cx.client().await?, cx.client().await?, Duration::from_secs(1));
    let start = Instant::now();
    let (mut first, mut second) = (survivor(&client, grace).await?, survivor(&other, grace).await?);
    let race = async {
        tokio::select! {
            claim = first.next() => claim,
            claim = second.next() => claim,
        }
    };
    let claim = soon("a claim", race).await??;
    if start.elapsed() < grace {
        return Err(mismatch("the time before the claim, at least", grace, start.elapsed()));
    }
    same(
        "who is failed over",
        (claim.name(), claim.incarnation(), claim.metadata()?),
        ("node", incarnation, 7),
    )?;
    has_nothing_to_claim(&mut survivor(&other, Duration::ZERO).await?).await?;
    claim.complete(Transaction::new()).await?;
    drop(claim);
    eventually("what is left of the group", || async { Ok(client.list("/g").await?) }, []).await
}

async fn another_survivor_takes_over_from_a_dead_one(cx: Context) -> Result<()> {
    crash(&cx, "node").await?;
    let (mut remote, client) = (Remote::fragile(&cx).await?, cx.client().await?);
    let first = soon("a claim", survivor(&remote.client, Duration::ZERO).await?.next()).await??;
    remote.fail(Fault::BlackHole);
    // A failover that has begun waits for no grace.
    let second = soon("the next claim", survivor(&client, Duration::MAX).await?.next()).await??;
    remote.recover().await?;
    let late = first.complete(Transaction::new().put("/done/first", "")).await;
    refused("the lost survivor's completion", late, ErrorKind::Lost)?;
    second.complete(Transaction::new().put("/done/second", "")).await?;
    let again = second.complete(Transaction::new().put("/done/again", "")).await;
    refused("a second completion", again, ErrorKind::ConditionFailed)?;
    same("the completions", client.children("/done").await?, ["second"])
}

async fn a_member_back_before_the_claim_carries_on(cx: Context) -> Result<()> {
    let (mut remote, client) = (Remote::fragile(&cx).await?, cx.client().await?);
    let member = remote.client.group("/g")?.join("node", &7).await?;
    let mut events = client.group("/g")?.events().await?;
    let mut failovers = survivor(&client, Duration::ZERO).await?;
    remote.fail(Fault::Cut);
    hears(&mut events, &["joined node 7", "left node 7 Crash"]).await?;
    remote.recover().await?;
    hears(&mut events, &["joined node 7"]).await?;
    has_nothing_to_claim(&mut failovers).await?;
    remote.client.commit(Transaction::new().fenced(member.fence()).put("/result", "")).await?;
    Ok(member.leave().await?)
}

async fn a_member_back_after_the_claim_is_told(cx: Context) -> Result<()> {
    let (mut remote, client) = (Remote::fragile(&cx).await?, cx.client().await?);
    let group = remote.client.group("/g")?;
    let member = group.join("node", &7).await?;
    remote.fail(Fault::Cut);
    let _claim = soon("a claim", survivor(&client, Duration::ZERO).await?.next()).await??;
    remote.recover().await?;
    same("why the member is out", soon("its loss", member.lost()).await?, Loss::FailedOver)?;
    same("the members", client.children("/g/members").await?, [""; 0])?;
    let write = remote.client.commit(Transaction::new().fenced(member.fence()).put("/result", ""));
    refused("its fenced write", write.await, ErrorKind::Lost)?;
    refused("its clean departure", member.leave().await, ErrorKind::Lost)?;
    let _again = group.join("node", &8).await?;
    same("the members after it joins anew", client.children("/g/members").await?, ["node"])
}

async fn a_restarted_members_old_incarnation_is_failed_over(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let group = client.group("/g")?;
    let mut failovers = survivor(&client, Duration::ZERO).await?;
    group.join("polite", &1).await?.leave().await?;
    drop(group.clone().without_failover().join("unrecorded", &1).await?);
    let old = cx.client().await?.group("/g")?.join("node", &1).await?;
    let new = group.join("node", &2).await?;
    let claim = soon("a claim", failovers.next()).await??;
    same("the incarnation claimed", claim.incarnation(), old.incarnation())?;
    claim.complete(Transaction::new()).await?;
    has_nothing_to_claim(&mut failovers).await?;
    Ok(new.update(&3).await?)
}

async fn a_completion_without_a_reply_happens_once(cx: Context) -> Result<()> {
    crash(&cx, "node").await?;
    let (remote, client) = (Remote::patient(&cx).await?, cx.client().await?);
    let claim = soon("a claim", survivor(&remote.client, Duration::ZERO).await?.next()).await??;
    let complete = claim.complete(Transaction::new().put("/done", ""));
    let has_landed = async || Ok(client.exists("/done").await?);
    remote.losing_the_reply(complete, has_landed, async { Ok(()) }).await??;
    let done = client.get("/done").await?.map(|entry| entry.version == entry.created);
    same("whether the completion's key was written once", done, Some(true))
}

/// Checks that a member's fence is refused, in its own process and as text in another.
async fn cannot_write(fence: &Fence, own: &Client, other: &Client) -> Result<()> {
    for (client, fence) in [(other, &fence.to_string().parse()?), (own, fence)] {
        let write = client.commit(Transaction::new().fenced(fence).put("/result", "")).await;
        refused("the old member's fenced write", write, ErrorKind::Lost)?;
    }
    Ok(())
}

async fn a_replaced_member_cannot_write(cx: Context) -> Result<()> {
    let [first, second] = cx.clients().await?;
    let running = first.group("/g")?.join("running", &1).await?;
    // This one's key has gone, as after a lost session, so it does not hear of its successor.
    let absent = cx.client().await?;
    let unaware = absent.group("/g")?.join("unaware", &1).await?;
    absent.close().await?;
    let mut successors = Vec::new();
    for old in [&running, &unaware] {
        let new = second.group("/g")?.join(old.name(), &2).await?;
        cannot_write(old.fence(), &first, &second).await?;
        let handed_over = new.fence().to_string().parse()?;
        first.commit(Transaction::new().fenced(&handed_over).put("/result", "")).await?;
        successors.push(new);
    }
    same("why the old member is out", soon("its loss", running.lost()).await?, Loss::Displaced)?;

    let mut failovers = survivor(&second, Duration::ZERO).await?;
    let mut claimed = BTreeSet::new();
    for _ in 0..2 {
        let claim = soon("a claim", failovers.next()).await??;
        same("the metadata of the claimed member", claim.metadata()?, 1)?;
        claimed.insert(claim.incarnation());
        claim.complete(Transaction::new()).await?;
    }
    let expected = BTreeSet::from([running.incarnation(), unaware.incarnation()]);
    same("who is failed over", claimed, expected)?;

    let unrecorded = first.group("/g")?.without_failover();
    let (old, _new) = (unrecorded.join("again", &1).await?, unrecorded.join("again", &2).await?);
    let write = first.commit(Transaction::new().fenced(old.fence()).put("/result", "")).await;
    refused("a write after a restart in the same client", write, ErrorKind::Lost).map(drop)
}

async fn a_deleted_member_cannot_write(cx: Context) -> Result<()> {
    let [client, operator] = cx.clients().await?;
    let member = client.group("/g")?.join("node", &7).await?;
    operator.delete("/g/members/node").await?;
    same("why the member is out", soon("its loss", member.lost()).await?, Loss::Displaced)?;
    cannot_write(member.fence(), &client, &operator).await?;
    let claim = soon("a claim", survivor(&operator, Duration::ZERO).await?.next()).await??;
    same("who is failed over", claim.incarnation(), member.incarnation())?;
    refused("its departure after the claim", member.leave().await, ErrorKind::Lost).map(drop)
}

async fn a_replaced_member_has_its_grace(cx: Context) -> Result<()> {
    let [first, second] = cx.clients().await?;
    let old = first.group("/g")?.join("node", &1).await?;
    let mut patient = survivor(&second, Duration::MAX).await?;
    let _new = second.group("/g")?.join("node", &2).await?;
    has_nothing_to_claim(&mut patient).await?;
    old.leave().await?;
    has_nothing_to_claim(&mut survivor(&second, Duration::ZERO).await?).await
}
