//! Sessions over a link that fails.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{FutureExt, future::join_all};
use rollkeep::{
    Client, ConnectionState, ErrorKind, Scope, Transaction, Version,
    api::{self, Setting},
};
use tokio::time::{Instant, sleep};

use super::remote::{Remote, Route};
use crate::{
    Case,
    case::case,
    check::{eventually, refused, same, soon, within},
    context::{Context, HEARTBEAT},
    proxy::Fault,
    view::Events,
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "faults",
            a_short_cut_costs_nothing,
            "After a short network outage, a client still has its session, its keys and its locks."
        ),
        case!(
            "faults",
            a_long_cut_ends_in_a_new_session,
            "A cut-off client stops relying on its session before it expires, and later registers again."
        ),
        case!(
            "faults",
            calls_into_a_black_hole_end_in_time,
            "If the network drops everything, each call ends by its deadline, and the client recovers."
        ),
        case!(
            "faults",
            a_returning_member_leaves_its_successor_alone,
            "A member that was replaced while it was cut off changes nothing when it returns."
        ),
        case!(
            "faults",
            a_client_stops_when_told_not_to_wait,
            "Under the strategy `stop`, or past `max-waiting-time`, a disconnected client ends."
        ),
        case!(
            "faults",
            connecting_gives_up_at_its_deadline,
            "A client tries an unreachable store until `connection-timeout`, and then fails."
        ),
        case!(
            "faults",
            connecting_waits_for_the_store,
            "A client connects to a store that comes up within `connection-timeout`."
        ),
        case!(
            "faults",
            an_unseen_delete_does_not_end_a_registration,
            "A registration whose session expired before it heard of a delete is published again."
        ),
    ]
}

async fn a_short_cut_costs_nothing(cx: Context) -> Result<()> {
    let (peer, mut member) = (cx.client().await?, Remote::steady(&cx).await?);
    let session = member.client.session().id;
    let registration = member.client.register("/members/a", "up").await?;
    let guard = member.client.lock("/lock").acquire().await?;
    let mut members = Events::of(&peer, "/members", Scope::Descendants).await?;

    member.fail(Fault::Cut);
    member.reports(ConnectionState::Suspended).await?;
    ensure!(registration.is_held() && guard.is_held(), "a suspended client still holds everything");
    same("whether the session was kept", member.recover().await?, true)?;

    same("the session", member.client.session().id, session)?;
    member.client.commit(Transaction::new().fenced(guard.fence()).put("/work", "")).await?;
    nobody_came_or_went(&mut members, &peer).await
}

async fn a_long_cut_ends_in_a_new_session(cx: Context) -> Result<()> {
    let (peer, mut member) = (cx.client().await?, Remote::fragile(&cx).await?);
    let registration = member.client.register("/members/a", "first").await?;
    registration.update("latest").await?;
    member.client.commit(Transaction::new().put_ephemeral("/once", "")).await?;
    let mut members = Events::of(&peer, "/members", Scope::Descendants).await?;

    member.fail(Fault::Cut);
    members.expect("removed /members/a=latest").await?;
    let state = member.client.state();
    same("the member's state as its key goes", state, ConnectionState::Disconnected)?;
    same("whether its registration is held", registration.is_held(), false)?;

    same("whether the session was kept", member.recover().await?, false)?;
    let owner = peer.get("/members/a").await?.and_then(|entry| entry.owner);
    same("the key's owner once the member is back", owner, Some(member.client.session().id))?;
    same("a plain ephemeral key", peer.get("/once").await?, None)?;
    members.expect("added /members/a=latest").await
}

async fn calls_into_a_black_hole_end_in_time(cx: Context) -> Result<()> {
    let (peer, mut member) = (cx.client().await?, Remote::fragile(&cx).await?);
    let client = &member.client.clone();
    let registration = client.register("/members/a", "up").await?;
    let mut members = Events::of(&peer, "/members", Scope::Descendants).await?;
    let mut news = Events::of(client, "/news", Scope::Descendants).await?;

    member.fail(Fault::BlackHole);
    // The first round starts while the client is connected, and the second when it is not.
    for _ in 0..2 {
        let calls = [
            ("get", ended(client.get("/key"))),
            ("list", ended(client.list("/key"))),
            ("children", ended(client.children("/key"))),
            ("subscribe", ended(client.subscribe("/key", Scope::Tree))),
            ("put", ended(client.put("/key", ""))),
            ("compare_and_set", ended(client.compare_and_set("/key", Version::new(1), ""))),
            ("delete_tree", ended(client.delete_tree("/key"))),
            ("register", ended(client.register("/members/b", ""))),
            ("update", ended(registration.update("up"))),
            ("try_acquire", ended(async { client.lock("/lock").try_acquire().await })),
        ];
        let check = calls.map(async |(name, call)| {
            let kind = within(cx.timeout() + 2 * HEARTBEAT, name, call).await?;
            let is_honest =
                matches!(kind, Some(ErrorKind::Unavailable | ErrorKind::OutcomeUnknown));
            ensure!(is_honest, "{name} into a black hole ended with the error {kind:?}");
            Ok(())
        });
        join_all(check).await.into_iter().collect::<Result<()>>()?;
    }
    members.expect("removed /members/a=up").await?;
    peer.put("/news/1", "missed").await?;

    member.recover().await?;
    members.expect("added /members/a=up").await?;
    news.expect("added /news/1=missed").await?;
    member.settle().await?;
    nobody_came_or_went(&mut members, &peer).await?;

    member.fail(Fault::BlackHole);
    let _ = soon("closing into a black hole", client.close()).await?;
    // The session has to be gone before its namespace can go.
    members.expect("removed /members/a=up").await
}

/// The kind of error that a call ends with.
fn ended<'a, T>(
    call: impl Future<Output = api::Result<T>> + 'a,
) -> futures::future::LocalBoxFuture<'a, Option<ErrorKind>> {
    call.map(|result| result.err().map(|error| error.kind())).boxed_local()
}

async fn a_returning_member_leaves_its_successor_alone(cx: Context) -> Result<()> {
    let (peer, successor) = (cx.client().await?, cx.client().await?);
    for keeps_its_session in [true, false] {
        let mut old = match keeps_its_session {
            true => Remote::steady(&cx).await?,
            false => Remote::fragile(&cx).await?,
        };
        let replaced = old.client.register("/members/a", "old").await?;
        let _sign_of_life = old.client.register("/old/alive", "").await?;
        let mut members = Events::of(&peer, "/members", Scope::Descendants).await?;
        let mut signs = Events::of(&peer, "/old", Scope::Descendants).await?;

        old.fail(Fault::Cut);
        let registration = successor.register("/members/a", "new").await?;
        let entry = peer.get("/members/a").await?;
        same("the owner", entry.as_ref().and_then(|it| it.owner), Some(successor.session().id))?;
        members.expect("removed /members/a=old").await?;
        members.expect("added /members/a=new").await?;
        if keeps_its_session {
            old.reports(ConnectionState::Suspended).await?;
        } else {
            signs.expect("removed /old/alive=").await?;
        }
        same("whether the session was kept", old.recover().await?, keeps_its_session)?;

        soon("the old registration reporting its loss", replaced.lost()).await?;
        refused("the old member's update", replaced.update("stale").await, ErrorKind::Lost)?;
        replaced.withdraw().await?;
        let session = old.client.session().id;
        // Where the store is slow to confirm it, the session expires.
        let _ = old.client.close().await;
        let lingers = async || Ok(peer.clients().await?.iter().any(|it| it.session == session));
        eventually("whether the old session lingers", lingers, false).await?;
        same("the successor's entry", peer.get("/members/a").await?, entry)?;
        nobody_came_or_went(&mut members, &peer).await?;
        registration.withdraw().await?;
    }
    Ok(())
}

async fn an_unseen_delete_does_not_end_a_registration(cx: Context) -> Result<()> {
    let (operator, mut member) = (cx.client().await?, Remote::fragile(&cx).await?);
    let registration = member.client.register("/member", "up").await?;
    member.fail(Fault::Cut);
    operator.delete("/member").await?;
    eventually("the clients", async || Ok(operator.clients().await?.len()), 1).await?;
    same("whether the session was kept", member.recover().await?, false)?;
    same("whether the registration is held", registration.is_held(), true)?;
    same("whether its key exists", operator.exists("/member").await?, true)
}

async fn a_client_stops_when_told_not_to_wait(cx: Context) -> Result<()> {
    let stop = async |setting: &Setting, value: &str, waits: Duration| {
        let mut member = Route::new(&cx).await?.set(setting, value).connect().await?;
        let registration = member.client.register(format!("/{value}"), "").await?;
        let start = Instant::now();
        member.fail(Fault::Cut);
        member.reports(ConnectionState::Closed).await?;
        ensure!(start.elapsed() >= waits, "it ended after only {:?}", start.elapsed());
        soon("the registration reporting its loss", registration.lost()).await?;

        member.link.heal();
        let error = refused("a later call", member.client.get("/key").await, ErrorKind::Closed)?;
        ensure!(error.to_string().contains(value), "the error does not name `{value}`: {error}");
        Ok(())
    };
    let stopping = stop(&Setting::DISCONNECT_STRATEGY, "stop", HEARTBEAT);
    let waiting = stop(&Setting::MAX_WAITING_TIME, "4s", Duration::from_secs(4));
    tokio::try_join!(stopping, waiting).map(drop)
}

async fn connecting_gives_up_at_its_deadline(cx: Context) -> Result<()> {
    let time_limit = 2 * HEARTBEAT;
    for fault in [Fault::Cut, Fault::BlackHole] {
        let route = Route::new(&cx).await?.with(&Setting::CONNECTION_TIMEOUT, time_limit);
        route.link.set(fault);
        let (what, start) = (format!("connecting under {fault:?}"), Instant::now());
        let result = within(2 * time_limit, &what, Client::connect(route.config()?)).await?;
        let error = refused(&what, result, ErrorKind::Unavailable)?;
        let waited = start.elapsed();
        ensure!(waited >= time_limit, "{what} gave up after only {waited:?}: {error}");
    }
    Ok(())
}

async fn connecting_waits_for_the_store(cx: Context) -> Result<()> {
    let route = Route::new(&cx).await?.with(&Setting::CONNECTION_TIMEOUT, 10 * cx.timeout());
    let link = route.link.clone();
    link.set(Fault::Cut);
    let come_up = sleep(HEARTBEAT).map(|()| link.heal());
    let (member, ()) = tokio::join!(route.connect(), come_up);
    member?.settle().await
}

/// Writes a marker, which must be the next event.
async fn nobody_came_or_went(members: &mut Events, writer: &Client) -> Result<()> {
    let marker = format!("/members/marker-{}", fastrand::u64(..));
    writer.put(&marker, "").await?;
    members.expect(&format!("added {marker}=")).await
}
