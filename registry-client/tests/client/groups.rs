use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use rollkeep::{
    Client, ErrorKind, Fence, Transaction,
    group::{Balancer, Member, Peer, Strategy},
    load::Load,
    once::Start,
};
use serde_json::json;

use crate::store::Store;

#[tokio::test(start_paused = true)]
async fn clean_departures_do_not_pile_up() {
    const DEPARTURES: usize = 2000;
    let (client, plugin) = Store::new().breakable_client().await;
    let group = client.group("/g").unwrap();
    let mut marks = Vec::new();
    for _ in 0..DEPARTURES {
        let member = group.join("node", &()).await.unwrap();
        marks.push(format!("/g/left/{}", member.incarnation()));
        member.leave().await.unwrap();
    }
    // Chance picks the departures that clean up. These bounds fail less than once in 10^9 runs.
    assert!(plugin.listed_entries() < 30 * DEPARTURES, "{}", plugin.listed_entries());
    assert!(!client.exists(&marks[0]).await.unwrap());
    for mark in &marks[DEPARTURES - 256..] {
        assert!(client.exists(mark).await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_balancer_weighs_each_published_value_once() {
    static WEIGHINGS: AtomicUsize = AtomicUsize::new(0);

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Weight(u32);

    impl Load for Weight {
        fn weight(&self) -> u32 {
            WEIGHINGS.fetch_add(1, Ordering::Relaxed);
            self.0
        }
    }

    let group = Store::new().client().await.group("/g").unwrap();
    let mut members = Vec::new();
    for name in ["a", "b", "c"] {
        members.push(group.join(name, &Weight(1)).await.unwrap());
    }
    let mut view = group.view().await.unwrap();
    let skips_c = Arc::new(AtomicBool::new(false));
    let switch = skips_c.clone();
    let keep = move |peer: &Peer<_>| peer.name != "c" || !switch.load(Ordering::Relaxed);
    let balancer = view.balancer(Strategy::Weighted).filter(keep);
    let picks =
        |count| (0..count).map(|_| balancer.pick().unwrap().name.clone()).collect::<String>();
    assert_eq!(picks(4), "abca");

    members[0].update(&Weight(1)).await.unwrap();
    view.changed().await.unwrap();
    assert_eq!(picks(2), "bc", "a member that publishes again keeps its place");

    members[1].update(&Weight(2)).await.unwrap();
    view.changed().await.unwrap();
    assert_eq!(picks(4), "bacb");
    assert_eq!(WEIGHINGS.load(Ordering::Relaxed), 5);

    members.remove(0).leave().await.unwrap();
    view.changed().await.unwrap();
    assert_eq!(picks(3), "bcb");
    skips_c.store(true, Ordering::Relaxed);
    assert_eq!(picks(3), "bbb");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_sampler_skips_one_refresh() {
    let client = Store::new().client().await;
    let group = client.group::<u32>("/g").unwrap();
    let mut member = group.join("node", &0).await.unwrap();
    let mut view = group.view().await.unwrap();
    let mut samples = 0;
    member.refresh_every(Duration::from_secs(1), move || {
        samples += 1;
        assert!(samples > 1, "the first sample fails on purpose");
        samples
    });
    view.changed().await.unwrap();
    assert_eq!(view.get("node").unwrap().metadata, 2);
}

#[cfg(feature = "tower-05")]
#[tokio::test(start_paused = true)]
async fn tower_is_offered_the_members_that_are_not_busy() {
    use std::{future::poll_fn, pin::Pin};

    use tower::discover::{Change, Discover};

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Busy(bool);

    impl Load for Busy {
        fn is_busy(&self) -> bool {
            self.0
        }
    }

    let group = Store::new().client().await.group("/g").unwrap();
    let mut discover = group.discover(|peer| peer.name.clone()).await.unwrap();
    let member = group.join("node", &Busy(false)).await.unwrap();
    for busy in [false, true, true, false] {
        member.update(&Busy(busy)).await.unwrap();
    }
    member.leave().await.unwrap();
    let mut changes = Vec::new();
    for _ in 0..4 {
        let change = poll_fn(|cx| Pin::new(&mut discover).poll_discover(cx));
        changes.push(match crate::store::in_time(change).await.unwrap().unwrap() {
            Change::Insert(_, service) => Some(service),
            Change::Remove(_) => None,
        });
    }
    assert_eq!(changes, [Some("node".to_owned()), None, Some("node".to_owned()), None]);
}

#[tokio::test(start_paused = true)]
async fn a_fence_that_needs_its_session_cannot_be_handed_over() {
    let client = Store::new().client().await;
    let group = client.group::<()>("/group").unwrap();
    let handed_over = |member: &Member<()>| member.fence().to_string().parse::<Fence>();
    let recorded = group.join("recorded", &()).await.unwrap();
    let write = Transaction::new().fenced(&handed_over(&recorded).unwrap()).put("/work", "");
    client.commit(write).await.unwrap();

    let unrecorded = group.without_failover().join("unrecorded", &()).await.unwrap();
    let error = handed_over(&unrecorded).unwrap_err();
    assert!(error.to_string().contains("only in its own session"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn records_that_nobody_fails_over_cause_a_warning() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _installed = tracing::subscriber::set_default(subscriber);
    let has_warned = || std::fs::read_to_string(&log).unwrap().contains("without_failover()");
    let group = Store::new().client().await.group("/g").unwrap();
    let mut live = Vec::new();
    for number in 0..150 {
        live.push(group.join(&format!("live-{number}"), &()).await.unwrap());
    }
    assert!(!has_warned(), "live members are no cause for a warning");
    for _ in 0..101 {
        drop(group.join("crashing", &()).await.unwrap());
    }
    assert!(has_warned());
}

#[tokio::test(start_paused = true)]
async fn metadata_without_a_load_can_be_balanced() {
    let group = Store::new().client().await.group::<u32>("/g").unwrap();
    let mut members = Vec::new();
    for (name, cores) in [("a", 1), ("b", 3), ("c", 0)] {
        members.push(group.join(name, &cores).await.unwrap());
    }
    let view = group.view().await.unwrap();
    let picks = |balancer: &Balancer<u32>, count| {
        (0..count).map(|_| balancer.pick().unwrap().name.clone()).collect::<String>()
    };
    let in_turn = view.plain_balancer(Strategy::RoundRobin).filter(|peer| peer.metadata > 0);
    assert_eq!(picks(&in_turn, 4), "abab");
    let weighted = view.plain_balancer(Strategy::Weighted);
    assert_eq!(picks(&weighted, 3), "abc");
    assert_eq!(picks(&weighted.weights(|peer| peer.metadata), 8), "babbbabb");
}

#[tokio::test(start_paused = true)]
async fn a_read_only_client_follows_a_group_and_its_events_serialize() {
    let store = Store::new();
    let writer = store.client().await;
    let reader = Client::connect_read_only(store.config()).await.unwrap();
    let member = writer.group("/g").unwrap().join("a", &7).await.unwrap();
    let peer = json!({"name": "a", "incarnation": member.incarnation(), "metadata": 7});

    let group = reader.group::<u32>("/g").unwrap();
    let (mut view, events) = (group.view().await.unwrap(), group.events().await.unwrap());
    assert_eq!(json!(view.members()), json!([peer]));
    member.leave().await.unwrap();
    view.changed().await.unwrap();
    assert!(view.members().is_empty());

    writer.put("/g/members/b", "?").await.unwrap();
    let events: Vec<_> = events.take(4).map(|event| json!(event.unwrap())).collect().await;
    let error = events[3]["error"].as_str().unwrap();
    assert!(error.contains("/g/members/b"), "{error}");
    let expected = [
        json!({"event": "joined", "peer": peer}),
        json!({"event": "synced"}),
        json!({"event": "left", "peer": peer, "departure": "clean"}),
        json!({"event": "undecodable", "name": "b", "error": error}),
    ];
    assert_eq!(events, expected);

    assert_eq!(group.join("c", &1).await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(group.failovers(Duration::ZERO).await.unwrap_err().kind(), ErrorKind::Denied);
}

#[test]
fn recipes_need_no_runtime_when_the_client_has_its_own_thread() -> rollkeep::Result<()> {
    futures::executor::block_on(async {
        let client = Client::connect(Store::new().config().set("own-thread", "true")).await?;
        let group = client.group::<()>("/g")?;
        let mut failovers = group.failovers(Duration::from_millis(50)).await?;
        let mut alerts = client.live_value::<u32>("/alerts", 0).await?;
        let member = group.join("a", &()).await?;
        client.delete("/g/members/a").await?;
        member.lost().await;
        failovers.next().await?.complete(Transaction::new().put("/alerts", "1")).await?;
        alerts.changed().await?;

        let job = client.once("/job", Duration::from_secs(60));
        let Start::Run(run) = job.try_start().await? else { panic!("nobody else runs it") };
        let period = run.period();
        assert!(matches!(job.try_start_at(period.start()).await?, Start::Running));
        run.complete().await?;
        client.close().await
    })
}
