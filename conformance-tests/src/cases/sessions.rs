//! Clients, their sessions and their errors.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{FutureExt, StreamExt, future::try_join_all};
use rollkeep::{
    Client, Config, ConnectionState, ErrorKind, Resolved, Scope, StateChange, Transaction,
    api::{Plugin, Registry, Settings, async_trait},
};
use tokio::time::{Instant, sleep};

use crate::{
    Case,
    case::case,
    check::{eventually, mentions, refused, same, soon},
    context::{Context, HEARTBEAT},
    view::{Events, entry, keys},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "sessions",
            unsafe_timings_are_refused,
            "An interval under 1 s, or a timeout under three intervals, is refused with the numbers."
        ),
        case!(
            "sessions",
            clients_are_listed,
            "Each live client is listed with its session and its name, until it closes."
        ),
        case!(
            "sessions",
            many_clients_start_at_once,
            "Clients that start at once all start, each with a session of its own."
        ),
        case!(
            "sessions",
            heartbeats_keep_an_idle_session,
            "An idle client stays connected, and keeps its keys and locks, past its timeout."
        ),
        case!(
            "sessions",
            heartbeats_wait_behind_nothing,
            "Neither a burst of calls nor a stuck subscriber delays a heartbeat."
        ),
        case!(
            "sessions",
            the_granted_timeout_rules,
            "If the store grants a shorter timeout than was asked for, the client uses the granted one."
        ),
        case!(
            "sessions",
            close_gives_up_everything_at_once,
            "`close` removes the client's ephemeral keys and locks at once, and no other key."
        ),
        case!(
            "sessions",
            a_closed_client_says_so,
            "After `close`, calls fail with `Closed`, and waits and streams end."
        ),
        case!(
            "sessions",
            dropping_the_last_handle_closes,
            "Dropping the last handle of a client closes it."
        ),
        case!(
            "errors",
            an_error_says_where_it_happened,
            "An error has a kind, the operation, the key and the back end."
        ),
        case!(
            "errors",
            the_password_is_never_shown,
            "The password is in no error and no `Debug` output."
        ),
    ]
}

async fn unsafe_timings_are_refused(cx: Context) -> Result<()> {
    for (interval, timeout, needed) in [("999ms", "60s", "1s"), ("2s", "5s", "6s")] {
        let config = cx.config().set("heartbeat-refresh-interval", interval);
        let result = Client::connect(config.set("session-timeout", timeout)).await;
        mentions(
            &refused(&format!("{interval} and {timeout}"), result, ErrorKind::Config)?,
            needed,
        )?;
    }
    Ok(())
}

async fn clients_are_listed(cx: Context) -> Result<()> {
    let named = |name| cx.connect(cx.steady_config().set("client-name", name));
    let (master, worker) = (named("master").await?, named("worker's 节点").await?);
    let listed = async || {
        let clients = master.clients().await?.into_iter();
        let mut clients: Vec<_> = clients.map(|it| (it.name, it.session)).collect();
        clients.sort();
        anyhow::Ok(clients)
    };
    let both = [
        ("master".to_owned(), master.session().id),
        ("worker's 节点".to_owned(), worker.session().id),
    ];
    same("the clients", listed().await?, &both[..])?;
    worker.close().await?;
    same("the clients after one has closed", listed().await?, &both[..1])
}

async fn many_clients_start_at_once(cx: Context) -> Result<()> {
    let clients = cx.clients::<8>().await?;
    let sessions: BTreeSet<_> = clients.iter().map(|it| it.session().id).collect();
    same("the number of sessions", sessions.len(), clients.len())?;
    same("the number of clients listed", clients[0].clients().await?.len(), clients.len())
}

async fn heartbeats_keep_an_idle_session(cx: Context) -> Result<()> {
    stays_a_member(&cx, cx.config(), async |_| outlast(&cx).await).await
}

async fn the_granted_timeout_rules(cx: Context) -> Result<()> {
    let config = Config::new()
        .without_environment()
        .plugin(Granting(cx.resolved().clone()))
        .set("namespace", cx.namespace().to_string())
        .set("heartbeat-refresh-interval", "10m")
        .set("session-timeout", "30m");
    stays_a_member(&cx, config, async |_| outlast(&cx).await).await
}

/// Opens sessions with the timeout of these settings, whatever is asked for.
struct Granting(Resolved);

#[async_trait]
impl Plugin for Granting {
    fn name(&self) -> &'static str {
        "granting"
    }

    async fn open(&self, _: &Settings) -> rollkeep::Result<Box<dyn Registry>> {
        self.0.plugin().open(self.0.settings()).await
    }
}

async fn outlast(cx: &Context) -> Result<()> {
    sleep(cx.expiry() + HEARTBEAT).await;
    Ok(())
}

async fn heartbeats_wait_behind_nothing(cx: Context) -> Result<()> {
    stays_a_member(&cx, cx.config(), async |client| {
        let _stuck = client.subscribe("/load", Scope::Tree).await?;
        let end = Instant::now() + cx.timeout() + HEARTBEAT;
        let load = async |index| {
            let key = format!("/load/{index}");
            while Instant::now() < end {
                tokio::try_join!(client.put(&key, [0; 256]), client.get(&key))?;
                // More calls than any pool has connections stay in flight, with no processor hogged.
                sleep(HEARTBEAT / 20).await;
            }
            anyhow::Ok(())
        };
        try_join_all((0..64).map(load)).await.map(drop)
    })
    .await
}

/// Checks that a client with the short timeout loses nothing while `meanwhile` runs.
async fn stays_a_member(
    cx: &Context,
    config: Config,
    meanwhile: impl AsyncFnOnce(&Client) -> Result<()>,
) -> Result<()> {
    let (peer, member) = (cx.client().await?, cx.connect(config).await?);
    let registration = member.register("/member", "up").await?;
    let guard = member.lock("/lock").acquire().await?;
    let before = entry(&peer, "/member").await?;
    meanwhile(&member).await?;
    same("the member's entry", peer.get("/member").await?, Some(before))?;
    same(
        "the registration and the lock are held",
        [registration.is_held(), guard.is_held()],
        [true; 2],
    )?;
    same("the lock is free", peer.lock("/lock").try_acquire().await?.is_some(), false)
}

async fn close_gives_up_everything_at_once(cx: Context) -> Result<()> {
    let [client, peer] = cx.clients().await?;
    let _registration = client.register("/registered", "last").await?;
    let _guard = client.lock("/lock").acquire().await?;
    client
        .commit(Transaction::new().put_ephemeral("/ephemeral", "").put("/persistent", ""))
        .await?;
    let mut events = Events::of(&peer, "/registered", Scope::Key).await?;
    client.close().await?;
    same("the keys right after close", keys(&peer, "/").await?, ["/persistent"])?;
    events.expect("removed /registered=last").await
}

async fn a_closed_client_says_so(cx: Context) -> Result<()> {
    let [client, peer] = cx.clients().await?;
    let registration = client.register("/member", "").await?;
    let guard = client.lock("/own").acquire().await?;
    let mut subscription = client.subscribe("/nothing", Scope::Tree).await?;
    let changes = client.state_changes();
    let _held = peer.lock("/busy").acquire().await?;
    let close = async {
        eventually("the tickets", async || Ok(keys(&peer, "/busy").await?.len()), 2).await?;
        anyhow::Ok(client.close().await?)
    };
    let busy = client.lock("/busy");
    let (waited, closed) = tokio::join!(soon("the waiter's end", busy.acquire()), close);
    closed?;
    refused("a waiting acquire", waited?, ErrorKind::Closed)?;
    refused("a read", client.get("/member").await, ErrorKind::Closed)?;
    refused("a write", client.put("/member", "").await, ErrorKind::Closed)?;
    same("the state", client.state(), ConnectionState::Closed)?;
    let changes: Vec<_> = soon("the end of the state changes", changes.collect()).await?;
    same(
        "the last state change",
        changes.last().map(StateChange::state),
        Some(ConnectionState::Closed),
    )?;
    same(
        "the registration and the lock are held",
        [registration.is_held(), guard.is_held()],
        [false; 2],
    )?;
    soon("the lock's loss", guard.lost()).await?;
    soon("the subscription's end", subscription.by_ref().count().map(drop)).await
}

async fn dropping_the_last_handle_closes(cx: Context) -> Result<()> {
    let (peer, client) = (cx.client().await?, Client::connect(cx.steady_config()).await?);
    let handle = client.clone();
    drop(client);
    handle.commit(Transaction::new().put_ephemeral("/member", "")).await?;
    drop(handle);
    eventually("the keys", || keys(&peer, "/"), [""; 0]).await
}

async fn an_error_says_where_it_happened(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    client.put("/a/b", "").await?;
    let failures = [
        ("create", "/a/b", ErrorKind::ConditionFailed, client.create("/a/b", "").await.map(drop)),
        ("delete", "/a", ErrorKind::TreeRule, client.delete("/a").await.map(drop)),
    ];
    for (operation, key, kind, result) in failures {
        let error = refused(operation, result, kind)?;
        let place = (error.operation(), error.key().map(|key| key.as_str()), error.backend());
        let backend = cx.resolved().plugin().name();
        same(
            "the operation, key and back end",
            place,
            (Some(operation), Some(key), Some(backend)),
        )?;
        mentions(&error, key)?;
    }
    Ok(())
}

async fn the_password_is_never_shown(cx: Context) -> Result<()> {
    // A store without accounts ignores the password; one with accounts is never sent a wrong one.
    const UNUSED: &str = "n0t-to-be-shown";
    let real = cx.resolved().settings().password()?.filter(|password| !password.is_empty());
    let marked = cx.config().set("password", UNUSED);
    let client = cx.client().await?;
    let error = refused("a write to the root", client.put("/", "").await, ErrorKind::InvalidInput)?;
    let refusal = marked.clone().set("session-timeout", "1ms").resolve().err();
    let shown =
        format!("{marked:?} {:?} {refusal:?} {client:?} {error} {error:?}", marked.resolve());
    // A short password may be an ordinary word of the output.
    let secrets = [UNUSED].into_iter().chain(real.as_deref().filter(|it| it.len() > 10));
    same("passwords that are shown", secrets.filter(|it| shown.contains(it)).count(), 0)
}
