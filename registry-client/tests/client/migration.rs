use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use rollkeep::{
    Client, ErrorKind, Event, Result, Scope, StateChange, limits,
    migration::{Migration, Step},
};
use tokio::time::{Instant, sleep};

use crate::store::{FaultyPlugin, Mishap, Store, TIMEOUT, faults, in_time};

struct Stores {
    old: Store,
    new: Store,
}

impl Stores {
    fn new() -> Self {
        Self { old: Store::new(), new: Store::new() }
    }

    fn config(&self) -> rollkeep::Config {
        self.old.config().set("next", self.new.url())
    }

    async fn client(&self) -> Client {
        Client::connect(self.config()).await.unwrap()
    }

    fn migration(&self) -> Migration {
        Migration::new(self.old.config(), self.new.config())
    }

    async fn migrate(&self) -> Result<Vec<Step>> {
        in_time(self.migration().run().try_collect()).await
    }

    async fn refusal(&self) -> String {
        let error = self.migrate().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConditionFailed, "{error}");
        error.to_string()
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_costs_the_locks_and_the_versions_and_nothing_else() {
    let stores = Stores::new();
    let stopping = stores.config().set("disconnect-strategy.strategy", "stop");
    let (client, other) = (Client::connect(stopping).await.unwrap(), stores.client().await);
    let version = client.put("/data/k", "v").await.unwrap();
    let member = other.group("/data/g").unwrap().join("other", &()).await.unwrap();
    let guard = client.lock("/l").acquire().await.unwrap();
    let mirror = client.mirror("/data").await.unwrap();
    let mut events = client.subscribe("/data", Scope::Tree).await.unwrap();
    while events.try_next().await.unwrap() != Some(Event::Synced) {}
    let mut changes = client.state_changes();

    stores.migrate().await.unwrap();

    assert!(matches!(changes.next().await, Some(StateChange::Disconnected { .. })));
    assert!(matches!(
        changes.next().await,
        Some(StateChange::Reconnected { session_kept: false, .. })
    ));
    assert!(!guard.is_held());
    assert!(other.lock("/l").acquire().await.unwrap().token() > guard.token());
    assert!(tokio::time::timeout(TIMEOUT, events.next()).await.is_err());
    assert!(member.is_present());
    let stale = client.compare_and_set("/data/k", version, "stale").await;
    assert_eq!(stale.unwrap_err().kind(), ErrorKind::ConditionFailed);
    client.compare_and_set("/data/k", mirror.get("/data/k").unwrap().version, "new").await.unwrap();
    assert!(matches!(
        in_time(events.try_next()).await,
        Ok(Some(Event::Updated { resync: false, .. }))
    ));
    assert_eq!(stores.new.client().await.get("/data/k").await.unwrap().unwrap().value, "new");
}

#[tokio::test(start_paused = true)]
async fn what_changes_during_the_first_copy_is_caught_up() {
    let stores = Stores::new();
    let client = stores.client().await;
    for key in ["/changed", "/gone", "/parent", "/same"] {
        client.put(key, "before").await.unwrap();
    }
    let mut steps = stores.migration().run();
    while !matches!(steps.try_next().await.unwrap(), Some(Step::Copied { entries: 4, .. })) {}
    client.put("/changed", "after").await.unwrap();
    client.delete("/gone").await.unwrap();
    client.delete("/parent").await.unwrap();
    client.put("/parent/child", "after").await.unwrap();
    steps.try_collect::<Vec<_>>().await.unwrap();
    let entries = stores.new.client().await.list("/").await.unwrap();
    let content: Vec<_> = entries.iter().map(|it| (it.key.as_str(), it.text().unwrap())).collect();
    assert_eq!(content, [("/changed", "after"), ("/parent/child", "after"), ("/same", "before")]);
}

#[tokio::test(start_paused = true)]
async fn a_migrator_that_stops_at_any_step_leaves_the_cluster_on_one_side() {
    for steps in 1..=6 {
        let stores = Stores::new();
        let client = stores.client().await;
        client.put("/k", "before").await.unwrap();
        let last =
            stores.migration().run().take(steps).try_collect::<Vec<_>>().await.unwrap().pop();
        client.put("/k", "after").await.unwrap();
        sleep(TIMEOUT).await;
        let old =
            Client::connect(stores.old.config()).await.map(drop).map_err(|error| error.kind());
        let new =
            Client::connect(stores.new.config()).await.map(drop).map_err(|error| error.kind());
        let sides = if last == Some(Step::Decided) { (new, old) } else { (old, new) };
        assert_eq!(sides, (Ok(()), Err(ErrorKind::Moved)), "after {last:?}");
        sleep(TIMEOUT).await;
        stores.migrate().await.unwrap();
        assert_eq!(stores.new.client().await.get("/k").await.unwrap().unwrap().value, "after");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_client_is_waited_out_and_then_follows() {
    let stores = Stores::new();
    let client = Client::connect(stores.config()).await.unwrap();
    let (me, guard) =
        (client.register("/me", "").await.unwrap(), client.lock("/l").acquire().await.unwrap());
    let mut steps = stores.migration().run();
    while !matches!(steps.try_next().await.unwrap(), Some(Step::Copied { .. })) {}
    faults(&client).cut_off();
    let cut = Instant::now();
    while steps.try_next().await.unwrap() != Some(Step::Acknowledged) {}
    assert!(cut.elapsed() > TIMEOUT / 2 && guard.lost().now_or_never().is_some());
    steps.try_collect::<Vec<_>>().await.unwrap();
    faults(&client).restore_connection();
    client.put("/late", "").await.unwrap();
    assert_eq!(stores.new.client().await.children("/").await.unwrap(), ["late", "me"]);
    assert!(me.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_late_client_follows_only_to_the_right_store() {
    let stores = Stores::new();
    stores.client().await.put("/k", "").await.unwrap();
    sleep(TIMEOUT).await;
    stores.migrate().await.unwrap();
    assert!(stores.client().await.exists("/k").await.unwrap());
    let astray = Client::connect(stores.old.config().set("next", Store::new().url())).await;
    assert_eq!(astray.unwrap_err().kind(), ErrorKind::Moved);
}

#[tokio::test(start_paused = true)]
async fn clients_that_cannot_follow_are_named_and_the_target_is_left_open() {
    let stores = Stores::new();
    let named = |config: rollkeep::Config, name| Client::connect(config.set("client-name", name));
    let _ready = named(stores.config(), "ready").await.unwrap();
    let _unaware = named(stores.old.config(), "unaware").await.unwrap();
    let _astray =
        named(stores.old.config().set("next", Store::new().url()), "astray").await.unwrap();
    let message = stores.refusal().await;
    let says = |name: &str, problem| {
        message.split("; ").any(|it| it.contains(name) && it.contains(problem))
    };
    assert!(says("unaware", "no registry.next") && says("astray", "another store"), "{message}");
    assert!(!message.contains("ready"), "{message}");
    stores.new.client().await;
}

#[tokio::test(start_paused = true)]
async fn a_target_in_use_or_a_strangers_key_is_refused() {
    let stores = Stores::new();
    let resident = stores.new.client().await;
    assert!(stores.refusal().await.contains("in use"));
    resident.put("/there", "").await.unwrap();
    resident.close().await.unwrap();
    assert!(stores.refusal().await.contains("not empty"));

    let stores = Stores { old: stores.old, new: Store::new() };
    let _stranger = Client::connect(stores.old.config().set("namespace", "other")).await.unwrap();
    assert!(stores.refusal().await.contains("not a Rollkeep client of this namespace"));

    let onto_itself =
        Migration::new(stores.new.config(), stores.new.config()).run().try_next().await;
    assert!(onto_itself.unwrap_err().to_string().contains("the target is the source"));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_disturbs_nothing() {
    let stores = Stores::new();
    let guard = stores.client().await.lock("/l").acquire().await.unwrap();
    let steps: Vec<_> = stores.migration().dry_run().run().try_collect().await.unwrap();
    assert!(matches!(steps[..], [Step::Checked { clients: 1, .. }]), "{steps:?}");
    assert!(guard.is_held());
    assert_eq!(stores.new.client().await.list("/").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_target_that_one_source_has_filled_is_refused_to_another() {
    let stores = Stores::new();
    stores.old.client().await.put("/k", "").await.unwrap();
    sleep(TIMEOUT).await;
    let mut steps = stores.migration().run();
    while steps.try_next().await.unwrap() != Some(Step::Decided) {}
    drop(steps);
    let second = Migration::new(Store::new().config(), stores.new.config()).run().try_next().await;
    assert!(second.unwrap_err().to_string().contains("another source"));
    assert!(stores.client().await.exists("/k").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn whoever_comes_during_the_copy_is_checked_too() {
    for (setting, value, problem) in [
        ("next", "memory:elsewhere", "another store"),
        ("namespace", "other", "after the clients were checked"),
    ] {
        let stores = Stores::new();
        let mut steps = stores.migration().run();
        steps.try_next().await.unwrap();
        let _latecomer = Client::connect(stores.old.config().set(setting, value)).await.unwrap();
        let error = steps.try_collect::<Vec<_>>().await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
        stores.old.client().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_landed_late_does_not_hold_a_move_up() {
    let (stores, plugin) = (Stores::new(), FaultyPlugin::default());
    plugin.next_write(Mishap::Held);
    let _client = Client::connect(stores.config().plugin(plugin.clone())).await.unwrap();
    assert!(matches!(plugin.deliver().await, rollkeep::api::Outcome::Committed(_)));
    stores.migrate().await.unwrap();
}

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn a_key_with_a_time_to_live_moves_with_the_time_that_it_has_left() {
    let stores = Stores::new();
    let client = stores.client().await;
    client.put_with_ttl("/flag", "on", HOUR).await.unwrap();
    client.put_with_ttl("/longest", "on", limits::LONGEST_TTL).await.unwrap();
    let due = Instant::now() + HOUR;
    let mut events = client.subscribe("/flag", Scope::Key).await.unwrap();
    while events.try_next().await.unwrap() != Some(Event::Synced) {}
    sleep(HOUR / 60).await;

    let steps = stores.migrate().await.unwrap();

    assert!(steps.iter().any(|it| matches!(it, Step::Verified { entries: 2, .. })), "{steps:?}");
    assert!(stores.new.client().await.get("/flag").await.unwrap().unwrap().has_ttl());
    assert!(matches!(events.try_next().await, Ok(Some(Event::Removed { resync: false, .. }))));
    let late = Instant::now().checked_duration_since(due);
    assert!(late.is_some_and(|late| late <= Duration::from_secs(2)), "{late:?}");
}

#[tokio::test(start_paused = true)]
async fn a_time_to_live_may_begin_or_end_during_a_move() {
    let stores = Stores::new();
    let client = stores.client().await;
    for (key, seconds) in [("/expires-before-the-freeze", 2), ("/expires-in-the-freeze", 5)] {
        client.put_with_ttl(key, "old", Duration::from_secs(seconds)).await.unwrap();
    }
    client.put_with_ttl("/becomes-persistent", "old", HOUR).await.unwrap();
    client.put("/gets-a-ttl/child", "old").await.unwrap();
    let mut steps = stores.migration().run();
    while !matches!(steps.try_next().await.unwrap(), Some(Step::Copied { .. })) {}
    client.delete("/becomes-persistent").await.unwrap();
    client.put("/becomes-persistent", "new").await.unwrap();
    client.delete("/gets-a-ttl/child").await.unwrap();
    client.put_with_ttl("/gets-a-ttl", "new", HOUR).await.unwrap();
    sleep(Duration::from_secs(3)).await;
    while steps.try_next().await.unwrap() != Some(Step::Acknowledged) {}
    sleep(Duration::from_secs(3)).await;
    steps.try_collect::<Vec<_>>().await.unwrap();

    let entries = stores.new.client().await.list("/").await.unwrap();
    let content: Vec<_> = entries.iter().map(|it| (it.key.as_str(), it.has_ttl())).collect();
    assert_eq!(content, [("/becomes-persistent", false), ("/gets-a-ttl", true)]);
}

#[tokio::test(start_paused = true)]
async fn a_second_run_corrects_the_times_to_live_that_the_first_has_left() {
    let stores = Stores::new();
    let client = stores.client().await;
    for key in ["/deleted", "/parent", "/persistent", "/renewed"] {
        client.put_with_ttl(key, "old", HOUR).await.unwrap();
    }
    let mut steps = stores.migration().run();
    while !matches!(steps.try_next().await.unwrap(), Some(Step::Verified { entries: 4, .. })) {}
    drop(steps);
    sleep(TIMEOUT).await;
    client.delete_tree("/").await.unwrap();
    client.put("/parent/child", "new").await.unwrap();
    client.put("/persistent", "new").await.unwrap();
    client.put_with_ttl("/renewed", "new", 2 * HOUR).await.unwrap();

    stores.migrate().await.unwrap();

    let target = stores.new.client().await;
    let entries = target.list("/").await.unwrap();
    let content: Vec<_> = entries.iter().map(|it| (it.key.as_str(), it.has_ttl())).collect();
    assert_eq!(content, [("/parent/child", false), ("/persistent", false), ("/renewed", true)]);
    assert!(target.time_to_live("/renewed").await.unwrap() > Some(HOUR));
}

/// A migration whose target has no keys with a time to live, because `FaultyPlugin` has none.
fn to_a_target_without_ttl(stores: &Stores) -> Migration {
    Migration::new(stores.old.config(), stores.new.config().plugin(FaultyPlugin::default()))
}

#[tokio::test(start_paused = true)]
async fn a_target_without_times_to_live_is_refused_before_anything_changes() {
    let stores = Stores::new();
    let client = stores.client().await;
    let guard = client.lock("/l").acquire().await.unwrap();
    client.put_with_ttl("/flag", "on", HOUR).await.unwrap();
    let migration = to_a_target_without_ttl(&stores);
    for migration in [migration.clone().dry_run(), migration.clone()] {
        let error = migration.run().try_next().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConditionFailed, "{error}");
        assert!(error.to_string().contains("/flag has a time to live"), "{error}");
    }
    assert!(guard.is_held());
    stores.new.client().await.close().await.unwrap();

    client.delete("/flag").await.unwrap();
    migration.run().try_collect::<Vec<_>>().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_late_time_to_live_that_the_target_cannot_hold_calls_the_move_off() {
    // The key comes before the first copy, and after it.
    for steps_before in [1, 2] {
        let stores = Stores::new();
        let client = stores.client().await;
        let guard = client.lock("/l").acquire().await.unwrap();
        let mut steps = to_a_target_without_ttl(&stores).run();
        steps.by_ref().take(steps_before).try_collect::<Vec<_>>().await.unwrap();
        client.put_with_ttl("/flag", "on", HOUR).await.unwrap();

        let error = steps.try_collect::<Vec<_>>().await.unwrap_err();

        assert!(error.to_string().contains("/flag has a time to live"), "{error}");
        assert_eq!(guard.is_held(), steps_before == 1);
        client.put("/after", "").await.unwrap();
        let source = stores.old.client().await;
        assert!(source.exists("/after").await.unwrap() && source.exists("/flag").await.unwrap());
    }
}
