use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use rollkeep::{
    Client, ErrorKind, Transaction,
    once::{Run, Start},
    testing::{ActualOutcome, Faults},
};
use tokio::time::{sleep, timeout};

use crate::store::{Mishap, Store, TIMEOUT, in_time};

const MINUTE: Duration = Duration::from_secs(60);

fn minute(number: u32) -> SystemTime {
    UNIX_EPOCH + MINUTE * number
}

async fn start(client: &Client, number: u32) -> Start {
    in_time(client.once("/job", MINUTE).try_start_at(minute(number))).await.unwrap()
}

async fn run(client: &Client, number: u32) -> Run {
    match start(client, number).await {
        Start::Run(run) => run,
        other => panic!("minute {number} is {other:?}"),
    }
}

fn result() -> Transaction {
    Transaction::new().put("/result", "")
}

async fn is_written_once(client: &Client) -> bool {
    client.get("/result").await.unwrap().is_some_and(|entry| entry.version == entry.created)
}

#[tokio::test(start_paused = true)]
async fn periods_count_from_the_epoch_by_the_callers_clock() {
    let job = Store::new().client().await.once("/job", MINUTE);
    let period = job.period_at(minute(8) - Duration::from_nanos(1)).unwrap();
    assert_eq!((period.number(), period.start(), period.end()), (7, minute(7), minute(8)));
    assert_eq!(job.period_at(minute(8)).unwrap().number(), 8);

    let before = SystemTime::now();
    let Start::Run(run) = job.try_start().await.unwrap() else { panic!("nobody else runs it") };
    assert!(before < run.period().end() && run.period().start() <= SystemTime::now());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_key_length_or_time_is_refused() {
    let client = Store::new().client().await;
    let starts = [
        ("/", MINUTE, minute(1)),
        (&"/a".repeat(29), MINUTE, minute(1)),
        ("/job", Duration::ZERO, minute(1)),
        ("/job", Duration::from_micros(1500), minute(1)),
        ("/job", Duration::MAX, minute(1)),
        ("/job", MINUTE, UNIX_EPOCH - MINUTE),
        ("/job", MINUTE, UNIX_EPOCH + Duration::from_millis(u64::MAX)),
    ];
    for (key, every, time) in starts {
        let error = client.once(key, every).try_start_at(time).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
    assert_eq!(client.list("/").await.unwrap(), []);
}

/// Hosts of different releases share a job, so this form never changes.
#[tokio::test(start_paused = true)]
async fn the_stored_form_is_read_and_written() {
    let client = Store::new().client().await;
    let stored = r#"{"done":[{"first":5,"last":6,"clock":6,"token":900}]}"#;
    client.put("/job/60s/done", stored).await.unwrap();
    assert!(matches!(start(&client, 5).await, Start::Done));

    let run = run(&client, 7).await;
    let queue = client.lock("/job/60s/running/7").queue().await.unwrap();
    assert_eq!(queue[0].value, format!("running on {}", client.name()));
    let token = run.token();
    let clock = || client.once("/job", MINUTE).period_at(SystemTime::now()).unwrap().number();
    let before = clock();
    run.complete().await.unwrap();
    let record = client.get("/job/60s/done").await.unwrap().unwrap();
    let form =
        |clock| format!(r#"{{"done":[{{"first":5,"last":7,"clock":{clock},"token":{token}}}]}}"#);
    assert!((before..=clock()).any(|clock| record.value == form(clock)), "{record:?}");
}

#[tokio::test(start_paused = true)]
async fn a_record_that_cannot_be_read_is_an_error_and_is_kept() {
    let client = Store::new().client().await;
    client.put("/job/60s/done", "yesterday").await.unwrap();
    let error = client.once("/job", MINUTE).try_start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Decode);
    assert_eq!(client.get("/job/60s/done").await.unwrap().unwrap().value, "yesterday");
}

#[tokio::test(start_paused = true)]
async fn each_length_is_a_schedule_of_its_own() {
    let client = Store::new().client().await;
    let lengths = [MINUTE, MINUTE * 60, Duration::from_millis(1500)];
    let start = async |every| client.once("/job", every).try_start_at(UNIX_EPOCH).await.unwrap();
    for every in lengths {
        let Start::Run(run) = start(every).await else { panic!("{every:?} was skipped") };
        run.complete().await.unwrap();
    }
    for every in lengths {
        assert!(matches!(start(every).await, Start::Done));
    }
    assert_eq!(client.children("/job").await.unwrap(), ["1500ms", "3600s", "60s"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_given_up_goes_to_the_next_attempt() {
    let store = Store::new();
    let (first, second) = (store.client().await, store.client().await);
    drop(run(&first, 1).await);
    let again = run(&first, 1).await;
    assert!(matches!(start(&second, 1).await, Start::Running));
    again.release().await.unwrap();

    let refused = run(&second, 1).await.complete_with(result().if_exists("/absent")).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ConditionFailed);
    run(&second, 1).await.complete_with(result()).await.unwrap();
    assert!(is_written_once(&first).await);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_only_checks_makes_nobody_skip_the_job() {
    let store = Store::new();
    let (checker, client) = (store.client().await, store.client().await);
    let _checking = checker.lock("/job/60s/running/1").with_value("").acquire().await.unwrap();
    let mut waiting = Box::pin(run(&client, 1));
    assert!(timeout(TIMEOUT, &mut waiting).await.is_err());
    // The checker crashes before it has started the job.
    Faults::new(&checker).unwrap().cut_off();
    waiting.await.complete().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_kept_start_delays_no_other_caller() {
    let store = Store::new();
    let (first, second) = (store.client().await, store.client().await);
    let checking = second.lock("/job/60s/running/1").with_value("").acquire().await.unwrap();
    let mut kept = Box::pin(run(&first, 1));
    assert!((&mut kept).now_or_never().is_none());
    checking.release().await.unwrap();
    assert!(matches!(start(&second, 1).await, Start::Running));
    drop(kept);
    first.close().await.unwrap();
    drop(run(&second, 1).await);
}

#[tokio::test(start_paused = true)]
async fn a_deposed_runner_cannot_complete() {
    let client = Store::new().client().await;
    let deposed = run(&client, 1).await;
    Faults::new(&client).unwrap().revoke_lock("/job").unwrap();
    assert_eq!(deposed.complete_with(result()).await.unwrap_err().kind(), ErrorKind::Lost);
    assert!(!client.exists("/result").await.unwrap());
    drop(run(&client, 1).await);
}

#[tokio::test(start_paused = true)]
async fn a_completion_finds_out_an_unknown_outcome() {
    for write in [ActualOutcome::Applied, ActualOutcome::NotApplied] {
        let client = Store::new().client().await;
        let run = run(&client, 1).await;
        Faults::new(&client).unwrap().make_next_write_unknown(write);
        run.complete_with(result()).await.unwrap();
        assert!(is_written_once(&client).await);
        assert!(matches!(start(&client, 1).await, Start::Done));
    }
}

#[tokio::test(start_paused = true)]
async fn a_completion_that_arrives_late_is_not_applied_again() {
    let (client, plugin) = Store::new().breakable_client().await;
    let run = run(&client, 1).await;
    plugin.next_write_of("/result", Mishap::Held);
    run.complete_with(result()).await.unwrap();
    plugin.deliver().await;
    assert!(is_written_once(&client).await);
}

#[tokio::test(start_paused = true)]
async fn a_completion_outlasts_an_outage_for_as_long_as_the_run_is_held() {
    let client = Client::connect(Store::new().config().set("request-timeout", "1s")).await.unwrap();
    let faults = Faults::new(&client).unwrap();
    for (number, outage, expected) in [(1, TIMEOUT / 3, None), (2, TIMEOUT, Some(ErrorKind::Lost))]
    {
        let run = run(&client, number).await;
        faults.cut_off();
        let (completed, ()) =
            tokio::join!(run.complete(), sleep(outage).map(|()| faults.restore_connection()));
        assert_eq!(completed.err().map(|error| error.kind()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_completion_does_not_take_its_successors_work_for_its_own() {
    let store = Store::new();
    let (first, plugin) = store.breakable_client().await;
    let second = store.client().await;
    let deposed = run(&first, 1).await;
    plugin.next_write_of("/result", Mishap::Silent);
    let take_over = async {
        let queue = second.lock("/job/60s/running/1").queue().await.unwrap();
        second.delete(&queue[0].ticket).await.unwrap();
        run(&second, 1).await.complete().await.unwrap();
    };
    let (completed, ()) = tokio::join!(biased; deposed.complete_with(result()), take_over);
    assert_eq!(completed.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert!(!second.exists("/result").await.unwrap());
}

/// Large futures overflow the stack of an application's debug build.
#[tokio::test(start_paused = true)]
async fn the_futures_are_small() {
    let client = Store::new().client().await;
    let starting = size_of_val(&client.once("/job", MINUTE).try_start());
    let completing = size_of_val(&run(&client, 1).await.complete());
    assert!(starting.max(completing) < 8192, "{starting} and {completing} bytes");
}

#[tokio::test(start_paused = true)]
async fn a_read_only_client_cannot_start_a_job() {
    let reader = Client::connect_read_only(Store::new().config()).await.unwrap();
    let error = reader.once("/job", MINUTE).try_start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
}
