use std::time::Duration;

use futures::StreamExt;
use rollkeep::{Client, ConnectionState, ErrorKind, Event, Scope, StateChange, StateChanges};
use tokio::time::{Instant, sleep};

use crate::store::{Store, TIMEOUT, faults, in_time};

async fn next(changes: &mut StateChanges) -> StateChange {
    in_time(changes.next()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_short_cut_suspends_and_keeps_everything() {
    let client = Store::new().client().await;
    let guard = client.lock("/l").acquire().await.unwrap();
    let mut changes = client.state_changes();
    faults(&client).cut_off();
    assert!(matches!(next(&mut changes).await, StateChange::Suspended { .. }));
    faults(&client).restore_connection();
    assert!(matches!(
        next(&mut changes).await,
        StateChange::Reconnected { session_kept: true, .. }
    ));
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn the_client_gives_up_a_quarter_of_the_timeout_before_the_store() {
    let start = Instant::now();
    let client = Store::new().client().await;
    let guard = client.lock("/l").acquire().await.unwrap();
    faults(&client).cut_off();
    in_time(guard.lost()).await;
    assert_eq!(start.elapsed().as_secs(), TIMEOUT.as_secs() * 3 / 4);
    assert_eq!(client.state(), ConnectionState::Disconnected);
}

#[tokio::test(start_paused = true)]
async fn a_new_session_publishes_the_latest_value_unless_the_key_is_taken() {
    let store = Store::new();
    let (client, other) = (store.client().await, store.client().await);
    let kept = client.register("/kept", "first").await.unwrap();
    kept.update("latest").await.unwrap();
    let taken = client.register("/taken", "old").await.unwrap();
    faults(&client).cut_off();
    sleep(TIMEOUT * 2).await;
    assert!(!other.exists("/kept").await.unwrap() && !kept.is_held());
    let _successor = other.register("/taken", "new").await.unwrap();
    let mut changes = client.state_changes();
    faults(&client).restore_connection();
    assert!(matches!(
        next(&mut changes).await,
        StateChange::Reconnected { session_kept: false, .. }
    ));
    let entry = other.get("/kept").await.unwrap().unwrap();
    assert_eq!((entry.text().unwrap(), entry.owner), ("latest", Some(client.session().id)));
    assert!(kept.is_held());
    in_time(taken.lost()).await;
    assert_eq!(other.get("/taken").await.unwrap().unwrap().value, "new");
}

#[tokio::test(start_paused = true)]
async fn a_later_registration_of_the_same_client_survives_the_earlier_ones_drop() {
    let client = Store::new().client().await;
    drop(client.register("/me", "dropped").await.unwrap());
    let replaced = client.register("/me", "replaced").await.unwrap();
    let latest = client.register("/me", "latest").await.unwrap();
    assert_eq!(replaced.update("stale").await.unwrap_err().kind(), ErrorKind::Lost);
    replaced.withdraw().await.unwrap();
    sleep(TIMEOUT).await;
    assert_eq!(client.get("/me").await.unwrap().unwrap().value, "latest");
    assert!(latest.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_may_not_wait_ends_with_the_cause() {
    let limits =
        [("strategy", "stop", "strategy is stop"), ("max-waiting-time", "5s", "max-waiting-time")];
    for (setting, value, message) in limits {
        let config = Store::new().config().set(&format!("disconnect-strategy.{setting}"), value);
        let client = Client::connect(config).await.unwrap();
        let mut events = client.subscribe("/a", Scope::Tree).await.unwrap();
        assert_eq!(events.next().await.unwrap().unwrap(), Event::Synced);
        faults(&client).cut_off();
        let error = in_time(events.next()).await.unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Closed);
        assert!(
            error.to_string().contains(message)
                && error.to_string().contains("the test has cut the client off"),
            "{error}"
        );
        assert!(events.next().await.is_none());
        assert_eq!(client.state(), ConnectionState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn raising_the_revision_lifts_every_clients_versions_and_tokens() {
    let store = Store::new();
    let (operator, writer, reader) =
        (store.client().await, store.client().await, store.client().await);
    let old = writer.put("/k", "old").await.unwrap();
    let guard = writer.lock("/l").acquire().await.unwrap();
    operator.raise_revision(1000).await.unwrap();
    let stale = writer.compare_and_set("/k", old, "stale").await.unwrap_err();
    assert_eq!(stale.kind(), ErrorKind::ConditionFailed);
    assert!(!guard.is_held());
    assert!(writer.lock("/l").acquire().await.unwrap().token().get() > 1000);
    sleep(TIMEOUT + Duration::from_secs(1)).await;
    let version = reader.get("/k").await.unwrap().unwrap().version;
    assert!(writer.compare_and_set("/k", version, "new").await.unwrap() > version);
    assert!(version.get() > 1000);
    assert_eq!(operator.clients().await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_of_a_newer_format_is_refused() {
    let store = Store::new();
    store.client().await.put("/inner/.registry/namespace", r#"{"format":2}"#).await.unwrap();
    let error = Client::connect(store.config().set("namespace", "inner")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible);
}

#[tokio::test]
async fn every_call_can_be_spawned() {
    let client = Store::new().client().await;
    let calls = async move {
        let version = client.create("/a/b", "1").await?;
        client.compare_and_set("/a/b", version, "2").await?;
        client.put_json("/a/c", &[3]).await?;
        assert_eq!(client.get_json("/a/c").await?, Some([3]));
        assert_eq!(client.children("/").await?, ["a"]);
        assert_eq!(client.scan("/").count().await, client.list("/a").await?.len());
        let me = client.register_json("/me", &1).await?;
        me.update_json(&2).await?;
        me.withdraw().await?;
        client.lock("/l").acquire_timeout(TIMEOUT).await?.unwrap().release().await?;
        assert_eq!(client.lock("/l").queue().await?, []);
        assert_eq!(client.mirror("/a").await?.entries().len(), 2);
        assert_eq!(client.delete_tree("/a").await?, 2);
        client.raise_revision(10).await?;
        assert_eq!(client.clients().await?[0].name, client.name());
        client.close().await
    };
    tokio::spawn(calls).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn whatever_is_made_from_a_client_keeps_it_open() {
    let store = Store::new();
    let subscription = store.client().await.subscribe("/a", Scope::Tree).await.unwrap();
    let mirror = store.client().await.mirror("/a").await.unwrap();
    let registration = store.client().await.register("/me", "").await.unwrap();
    let guard = store.client().await.lock("/l").acquire().await.unwrap();
    let leaders = store.client().await.election("/e").observe().await.unwrap();
    let members = store.client().await.group::<()>("/g").unwrap().events().await.unwrap();
    let scan = store.client().await.scan("/");
    let observer = store.client().await;
    sleep(TIMEOUT).await;
    assert_eq!(observer.clients().await.unwrap().len(), 8);
    drop((subscription, mirror, registration, guard, leaders, members, scan));
    sleep(Duration::from_millis(1)).await;
    assert_eq!(observer.clients().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_may_not_wait_can_raise_the_revision() {
    let store = Store::new();
    let operator =
        Client::connect(store.config().set("disconnect-strategy.strategy", "stop")).await.unwrap();
    let writer = store.client().await;
    operator.raise_revision(1000).await.unwrap();
    for client in [writer, operator] {
        assert!(client.put("/k", "").await.unwrap().get() > 1000);
    }
}
