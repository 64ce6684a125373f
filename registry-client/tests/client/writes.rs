use rollkeep::{Client, ErrorKind, api::Outcome};

use crate::store::{Mishap, Store};

#[tokio::test(start_paused = true)]
async fn a_write_that_provably_did_not_land_is_sent_again_and_cannot_land_late() {
    let (client, plugin) = Store::new().breakable_client().await;
    client.put("/k", "old").await.unwrap();
    plugin.next_write(Mishap::Held);
    let version = client.put("/k", "new").await.unwrap();
    assert_eq!(plugin.deliver().await, Outcome::ConditionFailed(0));
    assert_eq!(client.get("/k").await.unwrap().unwrap().version, version);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_landed_is_neither_repeated_nor_called_a_failure() {
    let (client, plugin) = Store::new().breakable_client().await;
    let version = client.put("/k", "old").await.unwrap();
    plugin.next_write(Mishap::ReplyLost);
    let error = client.compare_and_set("/k", version, "new").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(client.get("/k").await.unwrap().unwrap().version.get(), version.get() + 1);
    assert_eq!(client.clients().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_registrations_unanswered_writes_end_in_the_truth() {
    for mishap in [Mishap::ReplyLost, Mishap::Held] {
        let (client, plugin) = Store::new().breakable_client().await;
        plugin.next_write(mishap);
        let me = client.register("/me", "first").await.unwrap();
        plugin.next_write(mishap);
        me.update("second").await.unwrap();
        assert_eq!(client.get("/me").await.unwrap().unwrap().value, "second");
        plugin.next_write(mishap);
        me.withdraw().await.unwrap();
        assert!(!client.exists("/me").await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_names_the_call_the_key_and_the_back_end() {
    let client = Store::new().client().await;
    client.put("/k", "").await.unwrap();
    let error = client.create("k", "").await.unwrap_err();
    assert_eq!(error.to_string(), "create /k (memory): the key already exists");
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_registration_does_not_take_its_key_back_from_a_successor() {
    let store = Store::new();
    let ((client, plugin), other) = (store.breakable_client().await, store.client().await);
    plugin.next_write(Mishap::ReplyLost);
    let succeed = async {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        other.register("/me", "successor").await.unwrap()
    };
    let (first, _successor) = tokio::join!(client.register("/me", "first"), succeed);
    assert_eq!(first.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(other.get("/me").await.unwrap().unwrap().value, "successor");
}

#[tokio::test(start_paused = true)]
async fn a_tree_that_holds_another_namespace_is_not_deleted() {
    let store = Store::new();
    let outer = store.client().await;
    let inner = Client::connect(store.config().set("namespace", "teams/prod")).await.unwrap();
    inner.put("/jobs/7", "kept").await.unwrap();
    inner.raise_revision(1000).await.unwrap();
    inner.close().await.unwrap();
    for top in ["/", "/teams", "/teams/prod"] {
        let error = outer.delete_tree(top).await.unwrap_err();
        assert!(error.to_string().contains("/teams/prod is another namespace"), "{error}");
    }
    assert!(outer.exists("/teams/prod/jobs/7").await.unwrap());

    outer.delete_tree("/teams/prod/.registry").await.unwrap();
    assert_eq!(outer.delete_tree("/").await.unwrap(), 1);
}
