//! A client whose own tasks can no longer run becomes closed, and says why.

use std::{fmt::Debug, time::Duration};

use futures::{FutureExt, StreamExt};
use rollkeep::{
    Client, ConnectionState, ErrorKind, Result, Scope, SessionAges, SessionId, StateChange,
};
use tokio::{
    runtime::{Builder, Runtime},
    time::{sleep, timeout},
};

use crate::store::{FaultyPlugin, Mishap, Store, faults, in_time};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[track_caller]
fn is_closed<T: Debug>(result: Result<T>, reason: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::Closed && error.to_string().contains(reason), "{error:?}");
}

#[test]
fn calls_return_when_the_runtime_that_connected_is_dropped() {
    const REASON: &str = "runtime";
    let (first, second) = (runtime(), runtime());
    let (client, plugin) = first.block_on(Store::new().breakable_client());
    let guard = first.block_on(client.lock("/l").acquire()).unwrap();
    let registration = first.block_on(client.register("/me", "")).unwrap();
    let mut mirror = first.block_on(client.mirror("/m")).unwrap();
    let mut events = first.block_on(client.subscribe("/m", Scope::Tree)).unwrap().skip(1);
    let mut changes = client.state_changes();
    second.block_on(async {
        let lock = client.lock("/l");
        let (mut waiter, mut write) = (lock.acquire().boxed(), client.put("/k", "").boxed());
        assert!((&mut waiter).now_or_never().is_none());
        plugin.next_write(Mishap::AppliedThenSilent);
        assert!((&mut write).now_or_never().is_none());
        first.shutdown_background();

        assert_eq!(client.state(), ConnectionState::Closed);
        assert!(matches!(
            in_time(changes.next()).await,
            Some(StateChange::Closed { cause: Some(_), .. })
        ));
        assert_eq!(in_time(write).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
        is_closed(in_time(waiter).await, REASON);
        is_closed(in_time(mirror.changed()).await, REASON);
        is_closed(in_time(events.next()).await.unwrap(), REASON);
        is_closed(in_time(client.get("/k")).await, REASON);
        is_closed(in_time(client.put("/k", "")).await, REASON);
        is_closed(in_time(client.register("/other", "")).await, REASON);
        is_closed(in_time(lock.acquire_timeout(Duration::from_secs(1))).await, REASON);
        in_time(guard.lost()).await;
        in_time(registration.lost()).await;
        let closed = in_time(client.close()).await;
        assert_eq!(closed.unwrap_err().kind(), ErrorKind::Unavailable, "the session was not ended");
    });
}

#[test]
fn calls_end_in_time_while_the_runtime_that_connected_stands_still() {
    let (idle, running) = (runtime(), runtime());
    let (client, plugin) = idle.block_on(Store::new().breakable_client());
    running.block_on(async {
        plugin.next_write(Mishap::AppliedThenSilent);
        let write = in_time(client.put("/k", "")).await.unwrap_err();
        assert_eq!(write.kind(), ErrorKind::OutcomeUnknown);
        faults(&client).cut_off();
        let read = in_time(client.get("/k")).await.unwrap_err();
        assert!(
            read.kind() == ErrorKind::Unavailable && read.to_string().contains("not running"),
            "{read:?}"
        );
    });
}

#[test]
fn connecting_fails_on_a_runtime_without_timers() {
    let (sender, connected) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let runtime = Builder::new_current_thread().build().unwrap();
        sender.send(runtime.block_on(Client::connect(Store::new().config())))
    });
    is_closed(connected.recv_timeout(Duration::from_secs(30)).unwrap(), "timers");
}

#[tokio::test(start_paused = true)]
async fn connecting_fails_if_the_back_end_panics() {
    let plugin = FaultyPlugin::default();
    plugin.panic_in("open");
    is_closed(
        in_time(Client::connect(Store::new().config().plugin(plugin))).await,
        "a bug in open",
    );
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_background_closes_the_client_and_its_session() {
    for method in ["heartbeat", "watch"] {
        let store = Store::new();
        let ((client, plugin), other) = (store.breakable_client().await, store.client().await);
        let _rival = other.lock("/taken").acquire().await.unwrap();
        let lock = client.lock("/taken");
        let mut waiter = lock.acquire().boxed();
        assert!((&mut waiter).now_or_never().is_none());
        // A moment later, its task watches the ticket.
        let guard = client.lock("/l").acquire().await.unwrap();
        plugin.panic_in(method);
        is_closed(in_time(waiter).await, &format!("a bug in {method}"));
        assert_eq!((client.state(), guard.is_held()), (ConnectionState::Closed, false));
        in_time(client.close()).await.unwrap();
        assert!(other.lock("/l").try_acquire().await.unwrap().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_under_way_when_the_client_closes_has_an_unknown_outcome() {
    let (client, plugin) = Store::new().breakable_client().await;
    plugin.next_write(Mishap::AppliedThenSilent);
    let (write, closed) = tokio::join!(client.put("/k", ""), client.close());
    assert_eq!(write.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    closed.unwrap();
}

#[tokio::test(start_paused = true)]
async fn closing_during_a_reconnect_leaves_no_session_in_the_store() {
    let store = Store::new();
    let ((client, plugin), other) = (store.breakable_client().await, store.client().await);
    let second_session = start_to_reconnect(&client, &plugin, Duration::from_millis(200)).await;
    assert_ne!(other.session_ages(&[second_session]).await.unwrap(), [SessionAges::default()]);
    client.close().await.unwrap();
    assert_eq!(other.session_ages(&[second_session]).await.unwrap(), [SessionAges::default()]);
}

#[tokio::test(start_paused = true)]
async fn closing_does_not_wait_long_for_a_reconnect_that_hangs() {
    let (client, plugin) = Store::new().breakable_client().await;
    start_to_reconnect(&client, &plugin, Duration::from_secs(3600)).await;
    timeout(Duration::from_secs(2), client.close()).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn dropping_connect_closes_the_session_that_it_was_opening() {
    let (store, plugin) = (Store::new(), FaultyPlugin::default());
    plugin.delay_opening(Duration::from_millis(200));
    let connect = Client::connect(store.config().plugin(plugin.clone()));
    timeout(Duration::from_millis(100), connect).await.unwrap_err();
    let (other, opened) = (store.client().await, plugin.opened_sessions());
    assert_ne!(other.session_ages(&opened).await.unwrap(), [SessionAges::default()]);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(other.session_ages(&opened).await.unwrap(), [SessionAges::default()]);
}

/// Returns the client's second session, which the store has made and the client is waiting for.
async fn start_to_reconnect(client: &Client, plugin: &FaultyPlugin, takes: Duration) -> SessionId {
    plugin.delay_opening(takes);
    faults(client).expire_session();
    in_time(async {
        loop {
            match plugin.opened_sessions()[..] {
                [_, second] => return second,
                _ => sleep(Duration::from_millis(10)).await,
            }
        }
    })
    .await
}
