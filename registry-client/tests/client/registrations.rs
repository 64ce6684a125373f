//! Registrations whose writes are cancelled or lose their replies.

use std::time::Duration;

use futures::FutureExt;
use rollkeep::{Client, ConnectionState};
use tokio::time::sleep;

use crate::store::{Mishap, Store, TIMEOUT, faults, in_time};

async fn until(condition: impl Fn() -> bool) {
    in_time(async {
        while !condition() {
            sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
}

async fn expire_session(client: &Client) {
    faults(client).cut_off();
    sleep(TIMEOUT * 2).await;
}

async fn reconnect(client: &Client) {
    faults(client).restore_connection();
    until(|| client.state() == ConnectionState::Connected).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_session_publishes_what_a_cancelled_update_left() {
    for (mishap, value) in [(Mishap::AppliedThenSilent, "new"), (Mishap::Silent, "old")] {
        let (client, plugin) = Store::new().breakable_client().await;
        let me = client.register("/me", "old").await.unwrap();
        plugin.next_write(mishap);
        assert!(me.update("new").now_or_never().is_none());
        sleep(TIMEOUT).await;
        assert_eq!(client.get("/me").await.unwrap().unwrap().value, value);
        expire_session(&client).await;
        reconnect(&client).await;
        assert_eq!(client.get("/me").await.unwrap().unwrap().value, value);
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_during_an_unanswered_update_does_not_orphan_the_key() {
    let store = Store::new();
    let ((client, plugin), operator) = (store.breakable_client().await, store.client().await);
    let me = client.register("/me", "first").await.unwrap();
    plugin.next_write(Mishap::Held);
    // The update's second try reads the key, and the put comes before its write.
    plugin.put_after_next_get(operator.clone(), "/me");
    me.update("second").await.unwrap();
    assert!(me.is_held());
    me.withdraw().await.unwrap();
    assert!(!operator.exists("/me").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_key_published_again_without_a_reply_stays_the_registrations() {
    let store = Store::new();
    let ((client, plugin), operator) = (store.breakable_client().await, store.client().await);
    let me = client.register("/me", "up").await.unwrap();
    expire_session(&client).await;
    plugin.next_write_of("/me", Mishap::ReplyLost);
    faults(&client).restore_connection();
    until(|| !plugin.awaits_a_write()).await;
    plugin.put_after_next_get(operator.clone(), "/me");
    reconnect(&client).await;
    assert!(me.is_held());
    me.withdraw().await.unwrap();
    assert!(!operator.exists("/me").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_key_that_an_abandoned_session_still_owns_can_be_withdrawn() {
    let store = Store::new();
    let ((client, plugin), operator) = (store.breakable_client().await, store.client().await);
    let me = client.register("/me", "up").await.unwrap();
    let session = client.session().id;
    // The client gives its session up, and cannot tell the store.
    plugin.refuse_to_close();
    operator.raise_revision(1000).await.unwrap();
    me.withdraw().await.unwrap();
    assert_ne!(client.session().id, session);
    assert!(!operator.exists("/me").await.unwrap());
}
