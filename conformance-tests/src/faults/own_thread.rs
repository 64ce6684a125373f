//! Callers that block their thread, or that have no tokio runtime.

use std::{thread, time::Duration};

use anyhow::{Context as _, Result};
use futures::{FutureExt, StreamExt, TryStreamExt, executor::block_on};
use rollkeep::{
    Config, ErrorKind, Event, Scope, StateChange, Subscription, Transaction, api::Setting,
};
use tokio::{runtime::Builder, sync::oneshot};

use crate::{
    Case,
    case::case,
    check::{refused, same},
    context::{Context, milliseconds},
    view::describe,
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "own_thread",
            blocking_work_loses_no_lock,
            "With `own-thread`, work that blocks the runtime for longer than the session timeout \
             loses no lock."
        ),
        case!(
            "own_thread",
            a_client_needs_no_runtime,
            "With `own-thread`, a client works in synchronous code that has no tokio runtime."
        ),
    ]
}

/// Short enough for a quick case, and long enough for a busy machine.
const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
/// How much longer than the session timeout the work blocks.
const OVERRUN: Duration = Duration::from_secs(2);

fn with_own_thread(config: Config) -> Config {
    config.set(Setting::OWN_THREAD.name, "true")
}

/// Runs work on a new thread, which belongs to no runtime.
async fn on_a_plain_thread(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let (sender, result) = oneshot::channel();
    thread::Builder::new().spawn(move || sender.send(work()))?;
    result.await.context("the caller's thread panicked")?
}

async fn blocking_work_loses_no_lock(cx: Context) -> Result<()> {
    let (rival, timeout) = (cx.client().await?, cx.timeout().max(SESSION_TIMEOUT));
    let config = cx.config().set(Setting::SESSION_TIMEOUT.name, milliseconds(timeout));
    let work = async move {
        let client = cx.connect(with_own_thread(config)).await?;
        let mut changes = client.state_changes();
        let guard = client.lock("/lock").acquire().await?;

        thread::sleep(timeout + OVERRUN);

        let changes = std::iter::from_fn(|| changes.next().now_or_never().flatten());
        let lost: Vec<_> =
            changes.filter(|it| matches!(it, StateChange::Disconnected { .. })).collect();
        same(&format!("the number of disconnections ({lost:?})"), lost.len(), 0)?;
        same("whether the lock is held", guard.is_held(), true)?;
        let taken = rival.lock("/lock").try_acquire().await?.is_some();
        same("whether another client gets the lock", taken, false)?;
        client.commit(Transaction::new().fenced(guard.fence()).put("/result", "")).await?;
        Ok(())
    };
    on_a_plain_thread(|| Builder::new_current_thread().enable_all().build()?.block_on(work)).await
}

async fn a_client_needs_no_runtime(cx: Context) -> Result<()> {
    on_a_plain_thread(|| block_on(use_a_client(cx))).await
}

/// It uses no timer of its own, so only the case's deadline ends a call that hangs.
async fn use_a_client(cx: Context) -> Result<()> {
    let client = cx.connect(with_own_thread(cx.steady_config())).await?;
    let mut events = client.subscribe("/keys", Scope::Descendants).await?;
    let version = client.put("/keys/a", "1").await?;
    same("the first change", next_change(&mut events).await?, "added /keys/a=1")?;
    drop(client.subscribe("/keys/a", Scope::Key).await?);
    let mut scan = client.scan("/keys");
    same("whether a scan finds an entry", scan.try_next().await?.is_some(), true)?;
    drop(scan);

    let lock = client.lock("/lock");
    let guard = lock.acquire().await?;
    let second = lock.acquire_timeout(Duration::from_millis(50)).await?;
    same("whether a held lock is acquired again", second.is_some(), false)?;
    futures::join!(guard.lost(), client.delete(guard.ticket())).1?;

    let group = client.group::<u32>("/group")?;
    let mut view = group.view().await?;
    let member = group.join("one", &1).await?;
    while view.members().is_empty() {
        view.changed().await?;
    }
    member.leave().await?;

    // The raise ends the session, so the subscription has to watch again.
    client.raise_revision(version.get() + 1_000_000).await?;
    same("the change after a raise", next_change(&mut events).await?, "updated /keys/a=1")?;

    client.close().await?;
    same("why the client has ended", client.closed().await.kind(), ErrorKind::Closed)?;
    events.try_collect::<Vec<_>>().await?;
    refused("a read after the end", client.get("/keys/a").await, ErrorKind::Closed).map(drop)
}

async fn next_change(events: &mut Subscription) -> Result<String> {
    let mut changes = events.try_filter(|event| std::future::ready(*event != Event::Synced));
    changes.try_next().await?.as_ref().and_then(describe).context("the subscription ended")
}
