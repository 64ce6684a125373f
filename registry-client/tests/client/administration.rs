use std::{io::Cursor, time::Duration};

use futures::{FutureExt, TryStreamExt};
use rollkeep::{Client, ErrorKind, Key, Transaction, export::Import, limits};
use tokio::time::{sleep, timeout};

use crate::store::{Mishap, Store, TIMEOUT, faults, in_time};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn a_time_to_live_has_limits_and_is_the_only_write() {
    let client = Store::new().client().await;
    let step = Duration::from_nanos(1);
    for ttl in
        [Duration::ZERO, limits::SHORTEST_TTL - step, limits::LONGEST_TTL + step, Duration::MAX]
    {
        let error = client.put_with_ttl("/k", "", ttl).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains("from 1 second to 365 days"), "{error}");
    }
    let with_ttl = || Transaction::new().put_with_ttl("/k", "", HOUR);
    for transaction in [
        with_ttl().put("/other", ""),
        with_ttl().put_with_ttl("/other", "", HOUR),
        Transaction::new().delete("/other").put_with_ttl("/k", "", HOUR),
        Transaction::new().put_with_ttl("/.registry/k", "", HOUR),
    ] {
        assert_eq!(client.commit(transaction).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(client.list("/").await.unwrap(), []);
    for ttl in [limits::SHORTEST_TTL, limits::LONGEST_TTL] {
        client.put_with_ttl("/k", "", ttl).await.unwrap();
        assert_eq!(client.time_to_live("/k").await.unwrap(), Some(ttl));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_with_a_time_to_live_has_the_raised_version() {
    let client = Store::new().client().await;
    client.raise_revision(1_000_000).await.unwrap();
    let version = client.put_with_ttl("/k", "first", HOUR).await.unwrap();
    assert!(version.get() > 1_000_000);
    assert_eq!(client.get("/k").await.unwrap().unwrap().version, version);
    let renew = Transaction::new().if_version("/k", version).put_with_ttl("/k", "second", HOUR);
    assert!(client.commit(renew).await.unwrap() > version);
}

/// `FaultyPlugin` declares no capability, so this operator deletes keys as on ZooKeeper.
async fn operator_that_cannot_end_sessions(store: &Store) -> Client {
    store.breakable_client().await.0
}

#[tokio::test(start_paused = true)]
async fn an_evicted_client_that_is_about_to_replace_its_record_opens_a_new_session() {
    let store = Store::new();
    let operator = operator_that_cannot_end_sessions(&store).await;
    let (client, plugin) = store.breakable_client().await;
    let (me, session) = (client.register("/me", "up").await.unwrap(), client.session().id);
    // After a write without a reply, the client's next step is to replace its record.
    plugin.next_write(Mishap::Silent);
    timeout(Duration::from_millis(100), client.put("/k", "")).await.unwrap_err();
    faults(&client).cut_off();

    let eviction = operator.evict(session).await.unwrap().unwrap();
    assert!(!eviction.ended_session);
    faults(&client).restore_connection();
    sleep(TIMEOUT).await;

    assert_ne!(client.session().id, session);
    assert_eq!(operator.get("/me").await.unwrap().unwrap().owner, Some(client.session().id));
    assert!(me.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_record_that_was_replaced_without_a_reply_is_not_taken_for_an_eviction() {
    let (client, plugin) = Store::new().breakable_client().await;
    let (guard, session) = (client.lock("/l").acquire().await.unwrap(), client.session().id);
    plugin.next_write(Mishap::Silent);
    timeout(Duration::from_millis(100), client.put("/k", "")).await.unwrap_err();

    plugin.next_write_of("/.registry/clients", Mishap::ReplyLost);
    client.put("/k", "").await.unwrap();

    assert!(!plugin.awaits_a_write());
    assert_eq!(client.session().id, session);
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_client_of_a_nested_namespace_returns_after_an_eviction() {
    let store = Store::new();
    let operator = operator_that_cannot_end_sessions(&store).await;
    let inner = store.config().set("namespace", "inner").set("client-name", "nested");
    let client = Client::connect(inner).await.unwrap();
    let (me, session) = (client.register("/me", "up").await.unwrap(), client.session().id);

    let eviction = operator.evict(session).await.unwrap().unwrap();

    assert_eq!(eviction.name.as_deref(), Some("nested"));
    assert_eq!(eviction.keys.iter().map(|it| it.key.as_str()).collect::<Vec<_>>(), ["/inner/me"]);
    sleep(TIMEOUT).await;
    assert_ne!(client.session().id, session);
    assert!(me.is_held() && client.exists("/me").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_is_cut_short_says_that_its_outcome_is_unknown() {
    let store = Store::new();
    let ((operator, plugin), client) = (store.breakable_client().await, store.client().await);
    let _guard = client.lock("/l").acquire().await.unwrap();
    plugin.next_write_of("/l/", Mishap::Silent);
    let error = in_time(operator.evict(client.session().id)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_read_only_client_cannot_evict_or_import() {
    let store = Store::new();
    let client = store.client().await;
    let reader = Client::connect_read_only(store.config()).await.unwrap();
    let refusal = reader.evict(client.session().id).now_or_never().unwrap();
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Denied);
    let refusal = import(&["/k"], 0).await.run(&reader).try_next().await;
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Denied);
}

#[tokio::test(start_paused = true)]
async fn the_age_of_a_reserved_key_is_refused() {
    let client = Store::new().client().await;
    let error = client.key_ages(&[Key::parse("/.registry/namespace").unwrap()]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

/// An import of these keys, each with the value `new`.
async fn import(keys: &[&str], end_revision: u64) -> Import {
    let mut lines = vec![r#"{"rollkeep_export":1}"#.to_owned()];
    lines.extend(keys.iter().map(|key| format!(r#"{{"key":"{key}","value":"new"}}"#)));
    lines.push(format!(r#"{{"end_revision":{end_revision}}}"#));
    Import::from_reader(Cursor::new(lines.join("\n"))).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_lists_every_refusal_and_the_import_fails_with_the_first() {
    let client = Store::new().client().await;
    client.put("/other", "old").await.unwrap();
    client.put_with_ttl("/flag", "new", HOUR).await.unwrap();
    let _me = client.register("/me", "new").await.unwrap();
    let before = client.list("/").await.unwrap();
    let refusals = [
        ("/other", ErrorKind::ConditionFailed),
        ("/me/a/b", ErrorKind::TreeRule),
        ("/flag/a", ErrorKind::TreeRule),
        ("/me", ErrorKind::InvalidInput),
        ("/flag", ErrorKind::InvalidInput),
    ];
    for first in 0..refusals.len() {
        let refusals = &refusals[first..];
        let keys: Vec<_> = ["/fine"].into_iter().chain(refusals.iter().map(|it| it.0)).collect();
        let import = import(&keys, 1_000_000).await;

        let plan = import.plan(&client).await.unwrap();
        let refused = plan.refused.iter().map(|it| (it.key.as_str(), it.error.kind()));
        assert_eq!(refused.collect::<Vec<_>>(), refusals);
        assert_eq!(plan.created, ["/fine"]);

        let error = import.run(&client).try_next().await.unwrap_err();
        assert_eq!(format!("{error:?}"), format!("{:?}", plan.refused[0].error));
        assert!(error.to_string().contains("line 3"), "{error}");
        assert_eq!(client.list("/").await.unwrap(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_knows_exactly_when_the_import_costs_the_locks() {
    for ahead in [0, 1] {
        let store = Store::new();
        let (holder, importer) = (store.client().await, store.client().await);
        let guard = holder.lock("/l").acquire().await.unwrap();
        let import = import(&["/k"], guard.token().get() + ahead).await;

        let plan = import.plan(&importer).await.unwrap();
        sleep(TIMEOUT * 2).await;
        assert!(guard.is_held());
        import.run(&importer).try_collect::<Vec<_>>().await.unwrap();
        sleep(TIMEOUT * 2).await;

        assert_eq!((plan.ends_sessions, guard.is_held()), (ahead == 1, ahead == 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_fails_on_a_file_that_the_import_cannot_use() {
    let client = Store::new().client().await;
    for (import, problem) in [
        (import(&["/k", "/k"], 0).await, "also on line 2"),
        (import(&["/k"], u64::MAX).await, "past the limit"),
    ] {
        let error = import.plan(&client).await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
        let error = import.run(&client).try_collect::<Vec<_>>().await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
