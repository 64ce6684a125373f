use std::time::Duration;

use rollkeep::{Client, ErrorKind, LiveValue};
use tokio::time::timeout;

use crate::store::{Store, TIMEOUT, in_time};

async fn has_changed(value: &mut LiveValue<u32>) -> bool {
    timeout(TIMEOUT, value.changed()).await.map(Result::unwrap).is_ok()
}

#[tokio::test(start_paused = true)]
async fn only_a_new_valid_value_is_a_change() {
    let client = Store::new().client().await;
    client.put("/limit", "2").await.unwrap();
    let mut limit = client.live_value("/limit", 1).await.unwrap();
    let mut clone = limit.clone();
    for (key, value) in [("/limit", "2"), ("/limit", "-3"), ("/limit", "2"), ("/limit/below", "4")]
    {
        client.put(key, value).await.unwrap();
        assert!(!has_changed(&mut limit).await, "{key} = {value}");
        assert_eq!((*limit.get(), limit.decode_error().is_some()), (2, value == "-3"));
    }
    client.put("/limit", "5").await.unwrap();
    assert!(has_changed(&mut limit).await && has_changed(&mut clone).await);
    assert_eq!((*limit.get(), *clone.get()), (5, 5));
    assert!(!has_changed(&mut limit).await);
}

#[tokio::test(start_paused = true)]
async fn a_bad_first_value_gives_the_default_and_is_logged() {
    let client = Store::new().client().await;
    client.put_json("/limit", "a secret").await.unwrap();
    // If another test's thread reached the warning first after the subscriber was installed,
    // `tracing` would turn that warning off.
    drop(client.live_value::<u32>("/limit", 1).await.unwrap());
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _installed = tracing::subscriber::set_default(subscriber);
    let limit = client.live_value::<u32>("/limit", 1).await.unwrap();
    assert_eq!(*limit.get(), 1);
    let error = limit.decode_error().unwrap();
    assert_eq!((error.kind(), error.key()), (ErrorKind::Decode, Some(limit.key())));
    let logged = std::fs::read_to_string(&log).unwrap();
    assert!(logged.contains("new value is ignored") && logged.contains("/limit"), "{logged}");
    assert!(error.to_string().contains("a secret") && !logged.contains("a secret"), "{logged}");
}

#[tokio::test(start_paused = true)]
async fn a_bad_value_with_a_new_owner_keeps_the_good_one_until_it_expires() {
    let client = Store::new().client().await;
    client.put("/limit", "2").await.unwrap();
    let limit = client.live_value::<u32>("/limit", 1).await.unwrap();
    client.put_with_ttl("/limit", "many", Duration::from_secs(5)).await.unwrap();
    in_time(limit.decode_failed()).await;
    assert_eq!(*limit.get(), 2);
    tokio::time::sleep(Duration::from_secs(6)).await;
    assert_eq!(*limit.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_bad_value_after_a_delete_keeps_the_default() {
    let client = Store::new().client().await;
    client.put("/limit", "2").await.unwrap();
    let limit = client.live_value::<u32>("/limit", 1).await.unwrap();
    client.delete("/limit").await.unwrap();
    client.put("/limit", "many").await.unwrap();
    in_time(limit.decode_failed()).await;
    assert_eq!(*limit.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_read_only_client_follows_a_setting_until_it_is_closed() {
    let store = Store::new();
    let writer = store.client().await;
    let reader = Client::connect_read_only(store.config()).await.unwrap();
    let mut limit = reader.live_value("/limit", 1).await.unwrap();
    writer.put("/limit", "2").await.unwrap();
    assert!(has_changed(&mut limit).await);
    reader.close().await.unwrap();
    assert_eq!(limit.changed().await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!((*limit.get(), limit.stale_reason().is_some()), (2, true));
}
