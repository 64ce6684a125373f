use std::time::Duration;

use futures::StreamExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use rollkeep::{Client, Scope};
use tokio::time::sleep;

use crate::store::{Store, TIMEOUT, faults};

#[tokio::test(start_paused = true)]
async fn metrics_and_health_follow_what_the_client_does() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let has = |line: &str| {
        let page = recorder.handle().render();
        assert!(page.lines().any(|it| it == line), "no {line} in\n{page}");
    };
    let config = Store::new().config().set("client-name", "me");
    let client = Client::connect(config).await.unwrap();
    tokio::spawn(client.subscribe("/", Scope::Tree).await.unwrap().count());
    client.create("/k", "").await.unwrap();
    client.create("/k", "").await.unwrap_err();
    drop(client.lock("/l").acquire().await.unwrap());
    assert!(client.health().is_ready());
    has(r#"rollkeep_operation_seconds_count{operation="create",backend="memory"} 2"#);
    has(r#"rollkeep_errors_total{operation="create",backend="memory",kind="ConditionFailed"} 1"#);
    has(r#"rollkeep_lock_wait_seconds_count{backend="memory"} 1"#);
    has(r#"rollkeep_session_state{client="me",state="connected"} 1"#);

    faults(&client).cut_off();
    sleep(TIMEOUT + Duration::from_millis(500)).await;
    assert!(!client.health().is_ready() && client.health().heartbeat_age > TIMEOUT);
    has(r#"rollkeep_session_state{client="me",state="connected"} 0"#);
    has(r#"rollkeep_session_state{client="me",state="disconnected"} 1"#);
    let page = recorder.handle().render();
    let age = page
        .lines()
        .find_map(|line| line.strip_prefix(r#"rollkeep_heartbeat_age_seconds{client="me"} "#));
    assert!(age.unwrap().parse::<f64>().unwrap() >= 11.0, "{page}");
    faults(&client).restore_connection();
    sleep(TIMEOUT).await;
    has(r#"rollkeep_resyncs_total{backend="memory"} 1"#);
}

#[tokio::test(start_paused = true)]
async fn clients_with_one_name_have_gauges_of_their_own() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let is_connected = |label: &str| {
        let line = format!(r#"rollkeep_session_state{{client="{label}",state="connected"}} 1"#);
        recorder.handle().render().lines().any(|it| it == line)
    };
    let config = Store::new().config().set("client-name", "twin");
    let first = Client::connect(config.clone()).await.unwrap();
    let second = Client::connect(config.clone()).await.unwrap();
    assert_eq!(["twin", "twin#2"].map(is_connected), [true, true]);
    second.close().await.unwrap();
    assert_eq!(["twin", "twin#2"].map(is_connected), [true, false]);

    // Labels are used again, so that a program that keeps connecting makes no new series.
    let _third = Client::connect(config).await.unwrap();
    first.close().await.unwrap();
    assert_eq!(["twin", "twin#2", "twin#3"].map(is_connected), [false, true, false]);
}
