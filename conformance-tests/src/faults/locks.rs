//! Locks over a link that fails.

use std::pin::pin;

use anyhow::{Context as _, Result, bail, ensure};
use futures::{FutureExt, future::try_join_all};
use rollkeep::{Client, ErrorKind, Fence, LockGuard, Scope, Transaction, api::Setting};

use super::remote::{REQUESTS_PER_WRITE, Remote, Route, report_late_requests};
use crate::{
    Case,
    case::case,
    check::{eventually, refused, rising, same, soon},
    context::{Context, HEARTBEAT},
    proxy::Fault,
    view::Events,
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "faults",
            a_cut_off_holder_loses_the_lock_first,
            "`lost()` completes before the next waiter gets the lock."
        ),
        case!(
            "faults",
            a_deposed_holder_touches_nothing,
            "After the lock is lost, a fenced write is refused and a release leaves the new holder."
        ),
        case!(
            "faults",
            a_lost_lock_is_freed_in_a_kept_session,
            "A lost lock's ticket is removed when its client reconnects to the same session."
        ),
        case!(
            "faults",
            an_expired_waiter_does_not_hold,
            "A waiter whose session expired never believes that it holds the lock."
        ),
        case!(
            "faults",
            a_lost_reply_leaves_no_ticket,
            "When the reply to a ticket's creation is lost, no ticket stays behind."
        ),
        case!(
            "faults",
            a_late_request_makes_no_ticket,
            "A request for a ticket creates nothing if it arrives after the caller has given up."
        )
        .stalling(),
    ]
}

async fn a_cut_off_holder_loses_the_lock_first(cx: Context) -> Result<()> {
    let successor = cx.client().await?;
    let depose = async |fault: Fault| {
        let (holder, lock) = (Remote::fragile(&cx).await?, format!("/{fault:?}"));
        let guard = holder.client.lock(&lock).acquire().await?;
        let lost = tokio::spawn(guard.lost());
        holder.link.set(fault);
        let next = soon("the successor acquiring", successor.lock(&lock).acquire()).await??;
        ensure!(!guard.is_held(), "under {fault:?}, two guards were held at once");
        ensure!(lost.is_finished(), "under {fault:?}, the lock moved on before `lost()` completed");
        rising("the tokens", &[guard.token(), next.token()])
    };
    try_join_all([Fault::Cut, Fault::BlackHole].map(depose)).await.map(drop)
}

async fn a_deposed_holder_touches_nothing(cx: Context) -> Result<()> {
    let (successor, mut holder) = (cx.client().await?, Remote::fragile(&cx).await?);
    let deposed = holder.client.lock("/lock").acquire().await?;
    holder.fail(Fault::Cut);
    let guard = soon("the successor acquiring", successor.lock("/lock").acquire()).await??;
    holder.recover().await?;

    same("whether the lost lock is held after the return", deposed.is_held(), false)?;
    // A fence that was parsed from text has no local check, so only the store can refuse it.
    let fence: Fence = deposed.fence().to_string().parse()?;
    let write = holder.client.commit(Transaction::new().fenced(&fence).put("/work", "")).await;
    refused("the deposed holder's write", write, ErrorKind::Lost)?;
    deposed.release().await?;
    is_alone(&successor, &guard).await
}

async fn a_lost_lock_is_freed_in_a_kept_session(cx: Context) -> Result<()> {
    // The client gives up a quarter of the timeout before the store does, and returns in between.
    let route = Route::new(&cx).await?.with(&Setting::SESSION_TIMEOUT, 4 * cx.timeout());
    let (waiter, mut holder) = (cx.client().await?, route.connect().await?);
    let kept = holder.client.lock("/lock").acquire().await?;
    let lock = waiter.lock("/lock");
    let mut acquire = pin!(lock.acquire());

    holder.fail(Fault::Cut);
    tokio::select! {
        biased;
        () = kept.lost() => {}
        early = &mut acquire => bail!("the waiter's call ended before the holder's loss: {early:?}"),
    }
    same("whether the session was kept", holder.recover().await?, true)?;
    same("the lost ticket once the client is back", waiter.get(kept.ticket()).await?, None)?;
    same("whether the lost lock is held", kept.is_held(), false)?;
    is_alone(&waiter, &soon("the waiter acquiring", acquire).await??).await
}

async fn an_expired_waiter_does_not_hold(cx: Context) -> Result<()> {
    let (peer, mut waiter) = (cx.client().await?, Remote::fragile(&cx).await?);
    let first = peer.lock("/lock").acquire().await?;
    let lock = waiter.client.lock("/lock");
    let mut acquire = pin!(lock.acquire());

    // The ticket that it waited behind goes, and another takes the lock, while it cannot hear.
    let overtake = async {
        has_tickets(&peer, "/lock", 2).await?;
        waiter.fail(Fault::BlackHole);
        has_tickets(&peer, "/lock", 1).await?;
        first.release().await?;
        let second = peer.lock("/lock").acquire().await?;
        waiter.recover().await?;
        has_tickets(&peer, "/lock", 2).await.map(|()| second)
    };
    let second = tokio::select! {
        biased;
        early = &mut acquire => bail!("the expired waiter's call ended out of turn: {early:?}"),
        second = overtake => second?,
    };
    let token = second.token();
    second.release().await?;
    rising("the tokens", &[token, soon("the waiter acquiring", acquire).await??.token()])
}

async fn a_lost_reply_leaves_no_ticket(cx: Context) -> Result<()> {
    let (peer, contender) = (cx.client().await?, Remote::patient(&cx).await?);
    let (lock, session) = (contender.client.lock("/lock"), contender.client.session().id);
    let has_landed = async || Ok(!peer.list("/lock").await?.is_empty());

    let acquire = soon("acquiring", lock.acquire());
    let guard = contender.losing_the_reply(acquire, has_landed, async { Ok(()) }).await???;
    is_alone(&peer, &guard).await?;
    guard.release().await?;

    // This time the caller gives up before it can learn what became of the ticket.
    let (give_up, given_up) = tokio::sync::oneshot::channel::<()>();
    let acquire = futures::future::select(Box::pin(lock.acquire()), given_up).map(drop);
    let meanwhile = async {
        drop(give_up);
        tokio::task::yield_now().await;
        Ok(())
    };
    contender.losing_the_reply(acquire, has_landed, meanwhile).await?;
    let next = soon("the next contender acquiring", peer.lock("/lock").acquire()).await??;
    same("the contender's session", contender.client.session().id, session)?;
    is_alone(&peer, &next).await
}

async fn a_late_request_makes_no_ticket(cx: Context) -> Result<()> {
    let peer = cx.client().await?;
    let prepare = async |after: usize| {
        let (contender, key) = (Remote::steady(&cx).await?, format!("/locks/{after}"));
        // Take the lock once, so that the next time only the ticket has to be sent.
        contender.client.lock(&key).acquire().await?.release().await?;
        anyhow::Ok((after, contender, key))
    };
    // A held request may stall the whole store for a while, so all are ready before one is held.
    let contenders = try_join_all((0..REQUESTS_PER_WRITE).map(prepare)).await?;
    let contend = async |(after, contender, key): (usize, Remote, String)| {
        let lock = contender.client.lock(&key);
        let give_up = tokio::time::timeout(HEARTBEAT, lock.acquire()).map(drop);
        let ((), was_held) = contender.holding_a_request(after, give_up).await;
        contender.settle().await?;
        has_tickets(&peer, &key, 0).await?;

        // The client's own clean-up may run late, and remove a late ticket before the listing.
        let mut events = Events::of(&peer, &key, Scope::Descendants).await?;
        let was_answered = contender.deliver_late_requests(&peer).await?;
        same("the tickets after the late request", peer.list(&key).await?, [])?;
        peer.put(format!("{key}/end"), "").await?;
        let first = events.expect(&format!("added {key}/end=")).await;
        first.context("the lock's changes after the late request")?;
        anyhow::Ok((was_held, was_answered))
    };
    report_late_requests(&cx, &try_join_all(contenders.into_iter().map(contend)).await?)
}

async fn has_tickets(client: &Client, lock: &str, count: usize) -> Result<()> {
    eventually("the lock's tickets", async || Ok(client.list(lock).await?.len()), count).await
}

/// Checks that a guard is held, and that its ticket is the only one.
async fn is_alone(client: &Client, guard: &LockGuard) -> Result<()> {
    let tickets: Vec<_> = client.list(guard.key()).await?.into_iter().map(|it| it.key).collect();
    same("the lock's tickets", tickets, [guard.ticket().clone()])?;
    let write = client.commit(Transaction::new().fenced(guard.fence()).put("/work", "")).await;
    write.map(drop).context("the holder's fenced write")
}
