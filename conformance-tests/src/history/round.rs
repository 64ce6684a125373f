//! One round: clients work under faults, recover, and leave the namespace empty.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, bail};
use fastrand::Rng;
use futures::{
    FutureExt, StreamExt,
    future::{join_all, try_join_all, try_join4},
};
use rollkeep::{Client, ConnectionState, Event, Key, Scope, api::Setting};
use tokio::time::Instant;

use super::{
    nemesis::Nemesis,
    record::{Heard, History, Kind, Recorder, Stored, Subscription},
    workload::{COUNTER, LOCK, REGISTERS, Worker},
};
use crate::{
    check::eventually,
    context::Context,
    faults::remote::{Remote, Route},
};

/// Beside these, one client has a sound link.
const FAULTY_CLIENTS: u32 = 4;
const WORKERS_PER_CLIENT: usize = 2;

/// The history, and whether the round came to a proper end.
pub(super) async fn run(cx: &Context, seed: u64, length: Duration) -> (History, Result<()>) {
    let merges_changes = cx.capabilities().merges_changes;
    let recorder = Recorder::new(History { seed, merges_changes, ..History::default() });
    let ending = play(cx, &recorder, Rng::with_seed(seed), length).await;
    (std::mem::take(&mut *recorder.history()), ending)
}

async fn play(cx: &Context, recorder: &Recorder, rng: Rng, length: Duration) -> Result<()> {
    let connect = async |_| {
        Route::new(cx)
            .await?
            .with(&Setting::REQUEST_TIMEOUT, cx.timeout() / 2)
            .connect_briefly()
            .await
    };
    let remotes = try_join_all((0..FAULTY_CLIENTS).map(connect)).await?;
    let witness = Client::connect(cx.steady_config()).await?;
    let clients: Vec<_> = remotes.iter().map(|remote| &remote.client).chain([&witness]).collect();
    let subscribe = clients.iter().map(|client| client.subscribe(REGISTERS, Scope::Descendants));
    let subscriptions = try_join_all(subscribe).await?;
    let unheard = |n| Subscription { undisturbed: n == FAULTY_CLIENTS, events: Vec::new() };
    recorder.history().subscriptions = (0..=FAULTY_CLIENTS).map(unheard).collect();
    let register = clients.iter().enumerate().map(|(n, client)| client.register(member(n), ""));
    let _registrations = try_join_all(register).await?;

    let listen = subscriptions.into_iter().enumerate().map(|(n, it)| listen(recorder, n, it));
    let follow = clients.iter().enumerate().map(|(n, client)| follow_state(recorder, n, client));
    let work = async {
        work(cx, recorder, &remotes, &clients, rng, length).await?;
        recover(recorder, &remotes, &witness).await
    };
    tokio::select! {
        Err(error) = try_join_all(listen) => return Err(error),
        _ = join_all(follow) => bail!("the clients ended"),
        worked = work => worked?,
    }
    let closed = join_all(remotes.iter().map(|remote| remote.client.close())).await;
    if closed.iter().any(Result::is_err) {
        // A session whose end is not confirmed has to expire before its namespace can go.
        tokio::time::sleep(cx.expiry()).await;
    }
    witness.delete_tree("/").await?;
    Ok(witness.close().await?)
}

async fn work(
    cx: &Context,
    recorder: &Recorder,
    remotes: &[Remote],
    clients: &[&Client],
    mut rng: Rng,
    length: Duration,
) -> Result<()> {
    let end = Instant::now() + length;
    let (mut nemeses, mut writers, mut lockers) = (Vec::new(), Vec::new(), Vec::new());
    for (client, Remote { link, .. }) in (0..).zip(remotes) {
        let nemesis = Nemesis { recorder, client, link, expiry: cx.expiry(), rng: rng.fork() };
        nemeses.push(nemesis.run_until(end));
    }
    for (number, client) in (0..).zip(clients) {
        let mut worker = || Worker { recorder, number, client, rng: rng.fork() };
        writers.extend((0..WORKERS_PER_CLIENT).map(|_| worker().use_registers(end)));
        lockers.push(worker().use_lock(end));
    }
    let (link_faults, store_faults) =
        (join_all(nemeses).map(Ok), cx.inject_store_faults(rng.u64(..), end));
    try_join4(link_faults, store_faults, try_join_all(writers), try_join_all(lockers)).await?;
    Ok(())
}

/// Once the links are sound, all must come right without help.
async fn recover(recorder: &Recorder, remotes: &[Remote], witness: &Client) -> Result<()> {
    // A client's write also stops its unanswered ones from landing.
    try_join_all(remotes.iter().map(Remote::settle)).await?;
    eventually("the tickets after the round", async || Ok(witness.list(LOCK).await?), []).await?;
    for (number, remote) in remotes.iter().enumerate() {
        let is_registered = async || {
            let owner = witness.get(member(number)).await?.and_then(|entry| entry.owner);
            Ok(owner == Some(remote.client.session().id))
        };
        eventually(&format!("whether client {number} is registered"), is_registered, true).await?;
    }

    let rng = Rng::new();
    Worker { recorder, number: FAULTY_CLIENTS, client: witness, rng }.read_all().await?;
    let count = witness.get_json(COUNTER).await?.unwrap_or(0);
    recorder.history().final_count = count;
    let have_converged = async || {
        let history = recorder.history();
        Ok(history.subscriptions.iter().all(|it| view(&it.events) == history.final_registers))
    };
    // The check of the history says better what a subscriber lacks.
    let _ = eventually("the subscribers", have_converged, true).await;
    Ok(())
}

async fn listen(
    recorder: &Recorder,
    number: usize,
    mut events: rollkeep::Subscription,
) -> Result<()> {
    loop {
        let event = events.next().await.context("a subscription ended")??;
        let (kind, entry) = match &event {
            Event::Added { entry, .. } => (Kind::Added, entry),
            Event::Updated { entry, .. } => (Kind::Updated, entry),
            Event::Removed { entry, .. } => (Kind::Removed, entry),
            _ => continue,
        };
        let (key, stored, resync) = (entry.key.clone(), Stored::of(entry)?, event.is_resync());
        let heard = Heard { time: recorder.now(), kind, key, stored, resync };
        recorder.history().subscriptions[number].events.push(heard);
    }
}

async fn follow_state(recorder: &Recorder, number: usize, client: &Client) {
    let mut changes = client.state_changes();
    while let Some(change) = changes.next().await {
        let mut history = recorder.history();
        history.subscriptions[number].undisturbed = false;
        history.disconnections += usize::from(change.state() == ConnectionState::Disconnected);
    }
}

fn view(events: &[Heard]) -> BTreeMap<Key, Stored> {
    let last: BTreeMap<_, _> = events.iter().map(|event| (&event.key, event)).collect();
    let present = last.into_values().filter(|event| event.kind != Kind::Removed);
    present.map(|event| (event.key.clone(), event.stored)).collect()
}

fn member(number: usize) -> String {
    format!("/members/{number}")
}
