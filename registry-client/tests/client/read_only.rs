//! Read-only clients, above all during and after a migration.

use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use rollkeep::{
    Client, Config, ConnectionState, ErrorKind, Event, Key, Result, Scope, Subscription,
    api::{Commit, Write},
    migration::{Migration, Step},
};
use tokio::time::{Instant, sleep, timeout};

use crate::store::{FaultyPlugin, Store, TIMEOUT, faults, in_time};

const RECORD: &str = "/.registry/namespace";

fn following(old: &Store, new: &Store) -> Config {
    old.config().set("next", new.url())
}

async fn reader(config: Config) -> Client {
    Client::connect_read_only(config).await.unwrap()
}

/// Runs a migration up to and including the step `last`, and leaves it waiting there.
async fn migrate_until(
    old: &Store,
    new: &Store,
    last: Step,
) -> impl Stream<Item = Result<Step>> + use<> {
    let mut steps = Migration::new(old.config(), new.config()).run();
    while in_time(steps.try_next()).await.unwrap().unwrap() != last {}
    steps
}

async fn migrate(old: &Store, new: &Store) {
    in_time(Migration::new(old.config(), new.config()).run().try_collect::<Vec<_>>())
        .await
        .unwrap();
}

/// A subscription to every key, whose present entries have been read.
async fn changes_of(client: &Client) -> Subscription {
    let mut events = client.subscribe("/", Scope::Tree).await.unwrap();
    while events.try_next().await.unwrap() != Some(Event::Synced) {}
    events
}

async fn next_added_key(events: &mut Subscription) -> String {
    match in_time(events.try_next()).await {
        Ok(Some(Event::Added { entry, .. })) => entry.key.to_string(),
        other => panic!("expected an added key, and got {other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn writes_are_denied_at_once_while_the_store_is_out_of_reach() {
    let client = reader(Store::new().config()).await;
    faults(&client).cut_off();
    sleep(TIMEOUT).await;
    assert_eq!(client.state(), ConnectionState::Disconnected);
    let (lock, group) = (client.lock("/l"), client.group::<()>("/g").unwrap());
    let errors = [
        client.put("/k", "").now_or_never().unwrap().unwrap_err(),
        client.delete_tree("/k").now_or_never().unwrap().unwrap_err(),
        client.register("/k", "").now_or_never().unwrap().unwrap_err(),
        lock.acquire().now_or_never().unwrap().unwrap_err(),
        group.join("me", &()).now_or_never().unwrap().unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Denied; 5]);
}

#[tokio::test(start_paused = true)]
async fn a_migration_does_not_wait_for_a_reader_which_can_connect_during_the_freeze() {
    let (old, new) = (Store::new(), Store::new());
    let writer = Client::connect(following(&old, &new)).await.unwrap();
    writer.put("/k", "v").await.unwrap();
    let early = reader(old.config()).await;
    let steps = migrate_until(&old, &new, Step::Acknowledged).await;
    let late = reader(old.config()).await;
    for client in [&early, &late] {
        assert_eq!(client.get("/k").await.unwrap().unwrap().value, "v");
        assert_eq!(client.mirror("/").await.unwrap().entries().len(), 1);
    }
    in_time(steps.try_collect::<Vec<_>>()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_subscription_follows_at_once_even_if_its_strategy_is_stop() {
    let (old, new) = (Store::new(), Store::new());
    let writer = Client::connect(following(&old, &new)).await.unwrap();
    writer.put("/before", "").await.unwrap();
    let client = reader(following(&old, &new).set("disconnect-strategy.strategy", "stop")).await;
    let mut events = changes_of(&client).await;
    sleep(Duration::from_secs(1)).await;

    migrate(&old, &new).await;
    let moved = Instant::now();
    let version = writer.put("/after", "").await.unwrap();
    assert_eq!(next_added_key(&mut events).await, "/after");
    // Time is paused, so this counts only timers. A check at each heartbeat would take longer.
    assert!(moved.elapsed() < Duration::from_secs(1), "{:?}", moved.elapsed());
    assert_eq!(client.get("/after").await.unwrap().unwrap().version, version);
    assert_eq!(client.clients().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_hears_of_a_move_late_reports_no_member_as_gone() {
    let (old, new, plugin) = (Store::new(), Store::new(), FaultyPlugin::default());
    plugin.refuse_to_watch(RECORD);
    let writer = Client::connect(following(&old, &new)).await.unwrap();
    let _member = writer.register("/member", "").await.unwrap();
    let client = reader(following(&old, &new).plugin(plugin)).await;
    let mut events = changes_of(&client).await;
    sleep(Duration::from_secs(1)).await;

    let move_and_write = async {
        migrate(&old, &new).await;
        writer.put("/after", "").await.unwrap();
    };
    assert_eq!(tokio::join!(next_added_key(&mut events), move_and_write).0, "/after");
}

#[tokio::test(start_paused = true)]
async fn without_next_a_reader_ends_with_moved_even_if_it_may_not_watch() {
    for may_watch in [true, false] {
        let (old, new, plugin) = (Store::new(), Store::new(), FaultyPlugin::default());
        if !may_watch {
            plugin.refuse_to_watch(RECORD);
        }
        let client = reader(old.config().plugin(plugin)).await;
        let (mut events, mirror) = (changes_of(&client).await, client.mirror("/").await.unwrap());
        sleep(Duration::from_secs(1)).await;
        migrate(&old, &new).await;

        let ended = timeout(TIMEOUT / 2, events.try_next()).await.unwrap().unwrap_err();
        assert!(events.next().await.is_none());
        let errors = [
            ended,
            client.closed().await,
            mirror.stale_reason().unwrap(),
            client.get("/k").await.unwrap_err(),
            Client::connect_read_only(old.config()).await.unwrap_err(),
            Client::connect_read_only(following(&old, &Store::new())).await.unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Moved; 6]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_was_cut_off_during_the_move_reads_only_the_new_store() {
    let (old, new) = (Store::new(), Store::new());
    // The store keeps the session, so the client comes back to it after its lease has run out.
    let client = reader(following(&old, &new)).await;
    faults(&client).cut_off();
    migrate(&old, &new).await;
    new.client().await.put("/after", "").await.unwrap();
    while client.state().is_live() {
        sleep(Duration::from_millis(100)).await;
    }
    faults(&client).restore_connection();
    assert!(client.exists("/after").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_target_that_is_still_receiving_is_read_only_after_the_decision() {
    let (old, new) = (Store::new(), Store::new());
    let writer = old.client().await;
    let old_version = writer.put("/k", "v").await.unwrap();
    writer.close().await.unwrap();
    let _steps = migrate_until(&old, &new, Step::Decided).await;

    let direct = Client::connect_read_only(new.config()).await;
    assert_eq!(direct.unwrap_err().kind(), ErrorKind::Moved);
    let client = reader(following(&old, &new)).await;
    let mut changes = client.state_changes();
    let entry = client.get("/k").await.unwrap().unwrap();
    assert!(entry.version > old_version);
    sleep(2 * TIMEOUT).await;

    // The first client that may write opens the target, which changes nothing for the reader.
    let opener = Client::connect(following(&old, &new)).await.unwrap();
    assert_eq!(opener.get("/k").await.unwrap(), Some(entry));
    assert!(timeout(2 * TIMEOUT, changes.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_export_ends_above_a_raise_that_its_client_has_not_heard_of() {
    let store = Store::new();
    let clients = [store.client().await, reader(store.config()).await];
    store.client().await.raise_revision(1_000_000).await.unwrap();
    let end_revision = async |client: &Client| {
        let lines: Vec<_> = client.export("/").try_collect().await.unwrap();
        let last: serde_json::Value = serde_json::from_slice(lines.last().unwrap()).unwrap();
        last["end_revision"].as_u64().unwrap()
    };
    let ends = futures::future::join_all(clients.iter().map(end_revision)).await;
    assert!(ends.iter().all(|&end| end > 1_000_000), "{ends:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reader_adopts_a_raised_revision_and_a_restore_that_undoes_it() {
    let store = Store::new();
    let (writer, client) = (store.client().await, reader(store.config()).await);
    let original = writer.put("/k", "").await.unwrap();
    let mut mirror = client.mirror("/k").await.unwrap();

    writer.raise_revision(1_000_000).await.unwrap();
    in_time(mirror.changed()).await.unwrap();
    assert!(mirror.get("/k").unwrap().version.get() > 1_000_000);
    assert_eq!(client.get("/k").await.unwrap(), writer.get("/k").await.unwrap());

    // A backup from before the raise has no record.
    let resolved = store.config().resolve().unwrap();
    let raw = resolved.plugin().open(resolved.settings()).await.unwrap();
    raw.commit(Commit::new([], [Write::Delete(Key::parse(RECORD).unwrap())])).await.unwrap();
    in_time(mirror.changed()).await.unwrap();
    assert_eq!(mirror.get("/k").unwrap().version, original);
}
