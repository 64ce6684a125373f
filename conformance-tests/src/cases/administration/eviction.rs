//! Evicting a client.

use anyhow::{Context as _, Result};
use rollkeep::{
    Client, ErrorKind, Eviction, Fence, Registration, SessionId, Transaction,
    api::{Commit, Setting, Write},
};

use crate::{
    Case,
    case::case,
    check::{eventually, refused, rising, same, soon, unless_refused},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
    view::{content, entry, keys},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "administration",
            an_evicted_client_loses_its_locks_and_keys_at_once,
            "Evicting a client that is cut off frees its locks and keys, reports them, and stops its \
             fenced writes."
        ),
        case!(
            "administration",
            a_live_client_returns_after_an_eviction,
            "A live client that is evicted loses its locks, opens a new session and publishes its \
             registrations again."
        ),
        case!(
            "administration",
            an_eviction_touches_no_other_session,
            "An eviction removes only that session's keys, and only if it is in the namespace."
        ),
        case!(
            "administration",
            an_eviction_whose_reply_is_lost_can_be_completed,
            "An eviction whose reply is lost succeeds or is `OutcomeUnknown`, and can be repeated."
        ),
    ]
}

async fn an_evicted_client_loses_its_locks_and_keys_at_once(cx: Context) -> Result<()> {
    let ([operator, successor], mut stuck) = (cx.clients().await?, Remote::patient(&cx).await?);
    let (client, session) = (stuck.client.clone(), stuck.client.session().id);
    let registration = client.register("/members/stuck", "up").await?;
    let guard = client.lock("/locks/held").acquire().await?;
    let _other_guard = successor.lock("/locks/awaited").acquire().await?;
    let awaited = client.lock("/locks/awaited");
    let _waiter = tokio::spawn(async move { awaited.acquire().await });
    let queued = || async { Ok(operator.lock("/locks/awaited").queue().await?.len()) };
    eventually("the length of the queue", queued, 2).await?;
    let member = entry(&operator, "/members/stuck").await?;
    stuck.fail(Fault::Cut);

    let eviction = evict(&operator, session).await?;
    same("the client's name", eviction.name.as_deref(), Some(client.name()))?;
    same("the keys that were removed", eviction.keys, [member])?;
    same("the locks", eviction.locks, ["/locks/awaited", "/locks/held"])?;
    let can_end = cx.capabilities().ends_other_sessions;
    same("whether the store ended the session", eviction.ended_session, can_end)?;
    same("the members", keys(&operator, "/members").await?, [""; 0])?;
    same("the length of the queue", queued().await?, 1)?;
    let is_listed = operator.clients().await?.iter().any(|client| client.session == session);
    same("whether the client is still listed", is_listed, false)?;
    same("a second eviction", operator.evict(session).await?, None)?;
    let next = successor.lock("/locks/held").try_acquire().await?.context("the lock is taken")?;
    rising("the tokens", &[guard.token(), next.token()])?;

    stuck.link.heal();
    // A fence that was handed over knows nothing of the loss, so the store must refuse it.
    let handed_over: Fence = guard.fence().to_string().parse()?;
    let late = operator.commit(Transaction::new().fenced(&handed_over).put("/data", "late")).await;
    refused("a write under the evicted client's lock", late, ErrorKind::Lost)?;
    soon("the holder's notice of its loss", guard.lost()).await?;
    is_published_again(&client, &registration, session).await
}

async fn a_live_client_returns_after_an_eviction(cx: Context) -> Result<()> {
    let [operator, client] = cx.clients().await?;
    let mut registrations = Vec::new();
    for number in 0..20 {
        registrations.push(client.register(format!("/members/{number}"), "up").await?);
    }
    let (guard, session) = (client.lock("/lock").acquire().await?, client.session().id);

    let eviction = evict(&operator, session).await?;
    same("how many keys were removed", eviction.keys.len(), registrations.len())?;
    soon("the holder's notice of its loss", guard.lost()).await?;
    for registration in &registrations {
        is_published_again(&client, registration, session).await?;
    }
    let late = client.commit(Transaction::new().fenced(guard.fence()).put("/data", "late")).await;
    refused("a write under the lost lock", late, ErrorKind::Lost)?;
    same("the lock's queue", operator.lock("/lock").queue().await?, [])
}

async fn an_eviction_touches_no_other_session(cx: Context) -> Result<()> {
    let inside = |name| {
        let namespace = format!("{}/{name}", cx.namespace());
        cx.steady_config().set(Setting::NAMESPACE.name, namespace)
    };
    let (operator, neighbour) = (cx.connect(inside("a")).await?, cx.connect(inside("b")).await?);
    let _neighbours = neighbour.register("/member", "up").await?;
    let before = entry(&neighbour, "/member").await?;
    let outside = operator.evict(neighbour.session().id).await?;
    same("the eviction of a session in another namespace", outside, None)?;
    same("that session's key", entry(&neighbour, "/member").await?, before)?;
    for session in [operator.session().id, SessionId::TTL] {
        let result = operator.evict(session).await;
        refused(&format!("the eviction of {session}"), result, ErrorKind::InvalidInput)?;
    }

    // A session without a client record, like that of another program.
    let stranger = cx.open(inside("a")).await?;
    let put = |key| anyhow::Ok(Write::PutEphemeral(cx.stored(key)?, "stranger".into()));
    stranger.commit(Commit::new([], [put("/a/kept")?, put("/a/removed")?])).await?;
    let _own = operator.register("/kept", "operator").await?;
    operator.put("/persistent", "").await?;
    let removed = entry(&operator, "/removed").await?;
    let eviction = evict(&operator, stranger.session().id).await?;
    same("the name and the keys", (eviction.name, eviction.keys), (None, vec![removed]))?;
    same(
        "the keys that are left",
        content(&operator, "/").await?,
        ["/kept=operator", "/persistent="],
    )
}

async fn an_eviction_whose_reply_is_lost_can_be_completed(cx: Context) -> Result<()> {
    let (peer, operator) = (cx.client().await?, Remote::patient(&cx).await?);
    let mut stuck = Remote::patient(&cx).await?;
    let session = stuck.client.session().id;
    let _registration = stuck.client.register("/members/stuck", "up").await?;
    stuck.fail(Fault::Cut);

    let has_landed = async || Ok(peer.clients().await?.iter().all(|it| it.session != session));
    let evict = operator.client.evict(session);
    let result = operator.losing_the_reply(evict, has_landed, async { Ok(()) }).await?;
    match unless_refused(result, ErrorKind::OutcomeUnknown)? {
        Some(eviction) => {
            same("how many keys were reported", eviction.map(|it| it.keys.len()), Some(1))?;
        }
        None => drop(peer.evict(session).await?),
    }
    same("the members", keys(&peer, "/members").await?, [""; 0])
}

async fn evict(operator: &Client, session: SessionId) -> Result<Eviction> {
    operator.evict(session).await?.context("the eviction did not find the session")
}

/// Waits until a new session of the client owns the registration's key.
async fn is_published_again(
    client: &Client,
    registration: &Registration,
    evicted: SessionId,
) -> Result<()> {
    let is_back = || async {
        let owner = client.get(registration.key()).await?.and_then(|entry| entry.owner);
        Ok(owner.is_some_and(|owner| owner != evicted) && registration.is_held())
    };
    eventually(&format!("whether {} is published again", registration.key()), is_back, true).await
}
