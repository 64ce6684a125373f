use futures::StreamExt;
use rollkeep::{
    Client, ConnectionState, ErrorKind, StateChange, Transaction,
    testing::{ActualOutcome, Faults},
};
use tokio::time::{Instant, sleep};

use crate::store::{Store, TIMEOUT, in_time};

async fn value(client: &Client, key: &str) -> Option<String> {
    client.get(key).await.unwrap().map(|entry| entry.text().unwrap().to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_cut_off_loses_its_lock_and_comes_back() {
    let store = Store::new();
    let (client, other) = (store.client().await, store.client().await);
    let faults = Faults::new(&client).unwrap();
    let _registration = client.register("/workers/a", "").await.unwrap();
    let guard = client.lock("/lock").acquire().await.unwrap();
    let mirror = client.mirror("/settings").await.unwrap();

    faults.cut_off();
    other.put("/settings/mode", "new").await.unwrap();
    let _next = in_time(other.lock("/lock").acquire()).await.unwrap();
    assert!(!guard.is_held() && !other.exists("/workers/a").await.unwrap());
    assert!(mirror.entries().is_empty() && mirror.stale_reason().is_some());
    assert_eq!(client.put("/a", "").await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(client.state(), ConnectionState::Disconnected);

    faults.restore_connection();
    sleep(TIMEOUT).await;
    assert!(other.exists("/workers/a").await.unwrap());
    assert_eq!(mirror.entries().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_short_cut_costs_nothing() {
    let client = Client::connect("memory:").await.unwrap();
    let faults = Faults::new(&client).unwrap();
    let guard = client.lock("/lock").acquire().await.unwrap();
    faults.cut_off();
    sleep(TIMEOUT).await;
    assert_eq!(client.state(), ConnectionState::Suspended);
    faults.restore_connection();
    client.commit(Transaction::new().fenced(guard.fence()).put("/a", "")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_that_closes_while_cut_off_keeps_its_keys_until_they_expire() {
    let store = Store::new();
    let (client, other) = (store.client().await, store.client().await);
    let _registration = client.register("/workers/a", "").await.unwrap();
    Faults::new(&client).unwrap().cut_off();
    assert_eq!(client.close().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(other.exists("/workers/a").await.unwrap());
    sleep(TIMEOUT).await;
    assert!(!other.exists("/workers/a").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn each_expired_session_loses_its_keys_at_once_and_is_replaced() {
    let store = Store::new();
    let (client, other) = (store.client().await, store.client().await);
    let faults = Faults::new(&client).unwrap();
    let _registration = client.register("/workers/a", "").await.unwrap();
    let _others = other.register("/workers/b", "").await.unwrap();
    for _ in 0..2 {
        let guard = client.lock("/lock").acquire().await.unwrap();
        let mut changes = client.state_changes();
        faults.expire_session();
        assert_eq!(other.children("/workers").await.unwrap(), ["b"]);
        in_time(guard.lost()).await;
        assert!(matches!(changes.next().await, Some(StateChange::Disconnected { .. })));
        let back = in_time(changes.next()).await;
        assert!(matches!(back, Some(StateChange::Reconnected { session_kept: false, .. })));
        assert_eq!(other.children("/workers").await.unwrap(), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn taking_a_lock_leaves_the_session_and_everything_else() {
    let config = Store::new().config().set("namespace", "prod");
    let client = Client::connect(config.clone()).await.unwrap();
    let other = Client::connect(config).await.unwrap();
    let (faults, session) = (Faults::new(&client).unwrap(), client.session());
    let taken = client.semaphore("/a", 2).acquire().await.unwrap();
    let others = other.semaphore("/a", 2).acquire().await.unwrap();
    let kept = client.lock("/b").acquire().await.unwrap();
    let registration = client.register("/a/worker", "").await.unwrap();

    faults.revoke_lock("/a").unwrap();
    in_time(taken.lost()).await;
    sleep(TIMEOUT).await;
    assert!(others.is_held() && kept.is_held() && registration.is_held());
    assert_eq!(client.session(), session);
    assert_eq!(faults.revoke_lock("/a").unwrap_err().kind(), ErrorKind::ConditionFailed);
}

#[tokio::test(start_paused = true)]
async fn the_application_sees_an_unknown_outcome_of_each_kind_of_write() {
    for write in [ActualOutcome::Applied, ActualOutcome::NotApplied] {
        let client = Store::new().client().await;
        let faults = Faults::new(&client).unwrap();
        let version = client.put("/swapped", "old").await.unwrap();
        for key in ["/put", "/deleted", "/expiring"] {
            client.put(key, "old").await.unwrap();
        }
        let registration = client.register("/registered", "old").await.unwrap();
        let began = Instant::now();
        (0..6).for_each(|_| faults.make_next_write_unknown(write));
        client.lock("/lock").acquire().await.unwrap().release().await.unwrap();
        let results = [
            client.put("/put", "new").await.map(drop),
            client.compare_and_set("/swapped", version, "new").await.map(drop),
            client.put_with_ttl("/expiring", "new", TIMEOUT).await.map(drop),
            registration.update("new").await,
            client.create("/created", "new").await.map(drop),
            client.delete("/deleted").await,
        ];
        assert_eq!(
            results.map(|it| it.map_err(|it| it.kind())),
            [Err(ErrorKind::OutcomeUnknown); 6]
        );
        assert_eq!(Instant::now(), began, "none of them waits for a timer");

        let is_applied = write == ActualOutcome::Applied;
        for key in ["/put", "/swapped", "/expiring", "/registered"] {
            assert_eq!(value(&client, key).await.unwrap(), if is_applied { "new" } else { "old" });
        }
        assert_eq!(client.exists("/created").await.unwrap(), is_applied);
        assert_eq!(client.exists("/deleted").await.unwrap(), !is_applied);
        client.put("/put", "later").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_can_wait_for_one_key_of_one_client() {
    let config = Store::new().config().set("namespace", "prod");
    let client = Client::connect(config.clone()).await.unwrap();
    let other = Client::connect(config).await.unwrap();
    Faults::new(&client)
        .unwrap()
        .make_next_write_unknown_at("/jobs", ActualOutcome::NotApplied)
        .unwrap();
    other.put("/jobs/7", "other").await.unwrap();
    client.put("/jobs-done", "").await.unwrap();
    let error = client.put("/jobs/7", "mine").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(value(&other, "/jobs/7").await.unwrap(), "other");
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn another_back_end_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/registry.db", folder.path().display());
    let client = Client::connect(rollkeep::Config::from(url).without_environment()).await.unwrap();
    let error = Faults::new(&client).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(
        error.to_string().contains("memory:") && error.to_string().contains("sqlite"),
        "{error}"
    );
    client.close().await.unwrap();
}
