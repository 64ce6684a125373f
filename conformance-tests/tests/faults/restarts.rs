//! Stores that are down, restart, or come back from a backup.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rollkeep::{Client, ConnectionState, ErrorKind, Registration, Scope, Transaction};
use rollkeep_conformance::proxy::Fault;
use rollkeep_test_servers::{Kind, Server};
use tokio::time::{Instant, sleep};

use crate::{
    check::{eventually, refused, rising, same, soon, within},
    order::LOCK,
    store::{HEARTBEAT, LONG, SERVERS, SHORT, Store, Test, config, connect, test_of},
    view::{Events, describe},
};

pub fn tests() -> Vec<Test> {
    let tests = [
        test_of!(a_short_restart_goes_unnoticed),
        test_of!(all_recover_from_a_long_outage),
        test_of!(subscribers_converge_after_a_restore),
        test_of!(tokens_rise_after_a_restore_and_a_raise),
        test_of!(a_store_that_is_down_at_start_is_awaited),
    ];
    tests.map(|test| test.on(SERVERS).with_own_server()).into()
}

async fn a_short_restart_goes_unnoticed(store: Store) -> Result<()> {
    let (peer, member) = (store.client(LONG).await?, store.client(LONG).await?);
    let (session, _registration) = (member.session().id, member.register("/members/a", "").await?);
    let guard = member.lock(LOCK).acquire().await?;
    let mut members = Events::of(&peer, "/members", Scope::Descendants).await?;

    for (number, end) in [Server::stop, Server::kill].into_iter().enumerate() {
        let version = peer.put("/acknowledged", "").await?;
        store.operate(move |server| end(server).and_then(|()| server.restart())).await?;
        try_join_all([&peer, &member].map(writes_again)).await?;

        same("the session", member.session().id, session)?;
        let read = peer.get("/acknowledged").await?.map(|entry| entry.version);
        same("the last write before the restart", read, Some(version))?;
        let fenced = Transaction::new().fenced(guard.fence()).put(format!("/members/{number}"), "");
        member.commit(fenced).await?;
        members.expect(&format!("added /members/{number}=")).await?;
    }
    Ok(())
}

async fn all_recover_from_a_long_outage(store: Store) -> Result<()> {
    let peer = store.client(LONG).await?;
    let members = try_join_all((0..4).map(|_| store.client(SHORT))).await?;
    let register =
        members.iter().enumerate().map(|(n, it)| it.register(format!("/members/{n}"), ""));
    let registrations = try_join_all(register).await?;
    let sessions: Vec<_> = members.iter().map(|member| member.session().id).collect();
    let guard = members[0].lock(LOCK).acquire().await?;
    let mut events = Events::of(&peer, "/members", Scope::Descendants).await?;

    store.operate(Server::kill).await?;
    sleep(store.expiry()?).await;
    same("whether the lock is held in the outage", guard.is_held(), false)?;
    store.operate(Server::restart).await?;
    try_join_all(members.iter().chain([&peer]).map(writes_again)).await?;
    // By then the store has ended the sessions that it is going to.
    sleep(store.expiry()?).await;

    try_join_all(members.iter().zip(&registrations).map(|(it, key)| is_published(&peer, it, key)))
        .await?;
    peer.put("/members/marker", "").await?;
    let heard = events.converge_on(&peer.list("/members").await?).await?;
    let heard: Vec<_> = heard.iter().filter_map(describe).collect();
    let kept: Vec<_> =
        (0..members.len()).filter(|&n| members[n].session().id == sessions[n]).collect();
    for number in &kept {
        let has_left = heard.contains(&format!("removed /members/{number}="));
        ensure!(!has_left, "member {number} kept its session, yet was seen to leave: {heard:?}");
    }
    // ZooKeeper and etcd decide by themselves; on SQL the grace after an outage is ours to give.
    let is_sql = matches!(store.kind(), Kind::Postgres | Kind::MariaDb | Kind::MySql);
    ensure!(!is_sql || !kept.is_empty(), "the outage cost every member its session");
    store.note(format_args!("{} of {} sessions were kept", kept.len(), members.len()));
    let next = soon("the lost lock coming free", peer.lock(LOCK).acquire()).await??;
    rising("the tokens", &[guard.token(), next.token()])
}

async fn subscribers_converge_after_a_restore(store: Store) -> Result<()> {
    let proxy = store.proxy().await?;
    // Only the restore itself can tell this client to read again: its deadline does not pass.
    let client = connect(store.url_at(proxy.address(), LONG)).await?;
    let registration = client.register("/members/a", "").await?;
    let old = Transaction::new().put("/keys/changed", "old").put("/keys/removed", "old");
    client.commit(old).await?;
    let mut events = Events::of(&client, "/keys", Scope::Descendants).await?;
    let backup = Arc::new(store.operate(Server::backup).await?);

    for writes_past in [true, false] {
        writes_again(&client).await?;
        client.put("/keys/changed", "lost").await?;
        client.delete("/keys/removed").await?;
        for _ in 0..20 {
            client.put("/keys/added", "lost").await?;
        }
        let reached = client.put("/elsewhere", "").await?;
        events.converge_on(&client.list("/keys").await?).await?;

        proxy.link().set(Fault::Cut);
        let backup = backup.clone();
        store.operate(move |server| server.restore(&backup)).await?;
        let operator = store.client(LONG).await?;
        operator.put("/keys/new", "restored").await?;
        while writes_past && operator.put("/elsewhere", "").await?.get() < reached.get() + 20 {}
        proxy.link().heal();

        let content = operator.list("/keys").await?;
        let keys: Vec<_> = content.iter().map(|entry| entry.key.name()).collect();
        same("the restored keys", keys, ["changed", "new", "removed"])?;
        let context = || format!("with writes past the old revision: {writes_past}");
        events.converge_on(&content).await.with_context(context)?;
        writes_again(&client).await.with_context(context)?;
        is_published(&operator, &client, &registration).await.with_context(context)?;
    }
    Ok(())
}

async fn tokens_rise_after_a_restore_and_a_raise(store: Store) -> Result<()> {
    let client = store.client(LONG).await?;
    // The backup has this ticket, which its client has long given up by the time of the restore.
    let mut guard = client.lock(LOCK).acquire().await?;
    let backup = store.operate(Server::backup).await?;
    writes_again(&client).await?;
    for _ in 0..50 {
        guard.release().await?;
        guard = client.lock(LOCK).acquire().await?;
    }
    let version = client.put("/key", "").await?;

    store.operate(move |server| server.restore(&backup)).await?;
    let operator = store.client(LONG).await?;
    let repeated = operator.put("/key", "").await?;
    ensure!(repeated < version, "the restore did not take the revision back");
    operator.raise_revision(version.get()).await?;

    within(LONG, "the loss of a lock that the backup does not have", guard.lost()).await?;
    let next = within(2 * LONG, "the lock coming free", operator.lock(LOCK).acquire()).await??;
    rising("the tokens", &[guard.token(), next.token()])?;
    writes_again(&client).await?;
    rising("the versions", &[version, client.put("/key", "").await?])
}

async fn a_store_that_is_down_at_start_is_awaited(store: Store) -> Result<()> {
    store.operate(Server::stop).await?;
    let (time_limit, start) = (Duration::from_secs(2), Instant::now());
    let impatient = config(store.url(LONG)).set("connection-timeout", format!("{time_limit:?}"));
    let result = within(2 * time_limit, "giving up", Client::connect(impatient)).await?;
    let error = refused("connecting", result, ErrorKind::Unavailable)?.to_string();
    ensure!(start.elapsed() >= time_limit, "it gave up after {:?}: {error}", start.elapsed());
    ensure!(error.contains("refused"), "the error does not say that the port refused: {error}");

    let come_up = async {
        sleep(HEARTBEAT).await;
        store.operate(Server::restart).await
    };
    let (client, ()) = tokio::try_join!(store.client(LONG), come_up)?;
    same("the state", client.state(), ConnectionState::Connected)
}

async fn writes_again(client: &Client) -> Result<()> {
    let failure = async || Ok(client.put("/alive", "").await.err().map(|it| it.to_string()));
    eventually("the error of a write after the restart", failure, None).await
}

async fn is_published(peer: &Client, member: &Client, registration: &Registration) -> Result<()> {
    let is_owner = async || {
        let owner = peer.get(registration.key()).await?.and_then(|entry| entry.owner);
        Ok(owner == Some(member.session().id) && registration.is_held())
    };
    eventually(&format!("whether {} is registered", registration.key()), is_owner, true).await
}
