use rollkeep::{Fence, Transaction, group::Member};

use crate::link::Store;

#[tokio::test(start_paused = true)]
async fn clean_departures_do_not_pile_up() {
    let client = Store::new().client().await;
    let group = client.group("/g").unwrap();
    for _ in 0..300 {
        group.join("node", &()).await.unwrap().leave().await.unwrap();
    }
    assert_eq!(client.list("/g").await.unwrap().len(), 256);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_sampler_skips_one_refresh() {
    let client = Store::new().client().await;
    let group = client.group::<u32>("/g").unwrap();
    let mut member = group.join("node", &0).await.unwrap();
    let mut view = group.view().await.unwrap();
    let mut samples = 0;
    member.refresh_every(std::time::Duration::from_secs(1), move || {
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

    impl rollkeep::load::Load for Busy {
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
        changes.push(match crate::link::in_time(change).await.unwrap().unwrap() {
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
