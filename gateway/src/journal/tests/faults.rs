//! What the journal does when the store loses replies or data.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rollkeep::{
    Client, Config, Entry, Error, ErrorKind, Key, Resolved, Session,
    api::{
        self, Changes, Commit, Depth, Outcome, Pages, Plugin, Registry, Settings, Watch,
        async_trait,
    },
};

use super::{Leader, create_persistent, new_store, stored};
use crate::journal::{
    LEADER,
    layout::{BUCKETS, CHECKPOINT, EntryNumber, JOURNAL, Owner},
};

#[tokio::test]
async fn an_entry_whose_reply_is_lost_is_stored_once_and_confirmed_by_a_write() -> Result<()> {
    use Fault::{LoseReply, LoseRequest};
    for faults in [vec![LoseReply], vec![LoseRequest], vec![LoseReply, LoseRequest, LoseReply]] {
        let script = Arc::new(Mutex::new(Script::default()));
        let plugin = FaultyPlugin { store: new_store().resolve()?, script: script.clone() };
        let client = Client::connect(Config::new().without_environment().plugin(plugin)).await?;
        let mut leader = Leader::take_over(&client).await?;
        script.lock().faults = faults;

        leader.commit(create_persistent("/first")).await?;
        assert!(script.lock().faults.is_empty());
        assert_eq!(script.lock().confirmed_writes, 1);
        leader.commit(create_persistent("/second")).await?;
        assert_eq!(client.children(JOURNAL).await?.len(), 2);
        assert_eq!(stored(&client).await?, leader.snapshot());
    }
    Ok(())
}

#[tokio::test]
async fn nothing_is_written_after_an_entry_that_the_store_has_lost() -> Result<()> {
    let (client, mut leader) = store_with_entries(2).await?;
    client.delete(entry_key(2)).await?;
    let refused = leader.commit(create_persistent("/late")).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ConditionFailed);

    let (client, mut leader) = store_with_entries(2).await?;
    client.delete(entry_key(2)).await?;
    assert_eq!(leader.checkpoint().await.unwrap_err().kind(), ErrorKind::ConditionFailed);
    assert_eq!(client.get(CHECKPOINT).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_deposed_gateway_writes_nothing() -> Result<()> {
    let (client, mut leader) = store_with_entries(1).await?;
    client.delete_tree(LEADER).await?;
    let before = client.list("/gateway").await?;
    assert_eq!(leader.checkpoint().await.unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(
        leader.commit(create_persistent("/late")).await.unwrap_err().kind(),
        ErrorKind::Lost
    );
    assert_eq!(client.list("/gateway").await?, before);
    Ok(())
}

#[tokio::test]
async fn a_store_with_a_piece_missing_is_refused() -> Result<()> {
    let (client, mut leader) = store_with_entries(2).await?;
    leader.checkpoint().await?;
    leader.commit(create_persistent("/a")).await?;
    leader.commit(create_persistent("/b")).await?;
    let bucket = format!("{BUCKETS}/{}", client.children(BUCKETS).await?[0]);
    for key in [entry_key(2), entry_key(3), CHECKPOINT.to_owned(), bucket] {
        let value = client.get(&key).await?.unwrap().value;
        client.delete(&key).await?;
        let error = stored(&client).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Decode, "{key}");
        assert!(error.to_string().contains("is missing"), "{error}");
        client.put(&key, &value[..value.len() - 1]).await?;
        assert_eq!(stored(&client).await.unwrap_err().kind(), ErrorKind::Decode, "{key}");
        client.put(&key, value).await?;
        assert_eq!(stored(&client).await?, leader.snapshot());
    }
    Ok(())
}

#[tokio::test]
async fn a_newer_format_is_refused() -> Result<()> {
    for key in [entry_key(2), "/gateway/checkpoint".to_owned()] {
        let (client, _leader) = store_with_entries(1).await?;
        client.put(&key, [2, 0, 0]).await?;
        let error = stored(&client).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Incompatible, "{key}");
        let message = error.to_string();
        assert!(message.contains("has format 2") && message.contains("upgrade"), "{message}");
    }
    Ok(())
}

async fn store_with_entries(count: usize) -> Result<(Client, Leader)> {
    let client = Client::connect(new_store()).await?;
    let mut leader = Leader::take_over(&client).await?;
    for _ in 0..count {
        leader.commit(create_persistent("/node-")).await?;
    }
    Ok((client, leader))
}

fn entry_key(number: u64) -> String {
    Owner::Entry(EntryNumber(number)).head_key()
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    LoseRequest,
    LoseReply,
}

/// What happens to the next commits that write to the journal.
#[derive(Default)]
struct Script {
    faults: Vec<Fault>,
    /// The commits that were applied and answered.
    confirmed_writes: usize,
}

struct FaultyPlugin {
    store: Resolved,
    script: Arc<Mutex<Script>>,
}

struct FaultySession {
    store: Box<dyn Registry>,
    script: Arc<Mutex<Script>>,
}

#[async_trait]
impl Plugin for FaultyPlugin {
    fn name(&self) -> &'static str {
        "faulty"
    }

    fn prepare(&self, settings: &mut Settings) -> api::Result<()> {
        settings.clone_from(self.store.settings());
        Ok(())
    }

    async fn open(&self, settings: &Settings) -> api::Result<Box<dyn Registry>> {
        let store = self.store.plugin().open(settings).await?;
        Ok(Box::new(FaultySession { store, script: self.script.clone() }))
    }
}

#[async_trait]
impl Registry for FaultySession {
    async fn commit(&self, commit: Commit) -> api::Result<Outcome> {
        if !commit.writes.iter().any(|write| write.key().as_str().contains(JOURNAL)) {
            return self.store.commit(commit).await;
        }
        let no_reply = || Err(Error::new(ErrorKind::OutcomeUnknown, "no reply came"));
        let fault = self.script.lock().faults.pop();
        if fault == Some(Fault::LoseRequest) {
            return no_reply();
        }
        let outcome = self.store.commit(commit).await?;
        if fault == Some(Fault::LoseReply) {
            return no_reply();
        }
        self.script.lock().confirmed_writes +=
            usize::from(matches!(outcome, Outcome::Committed(_)));
        Ok(outcome)
    }

    fn session(&self) -> Session {
        self.store.session()
    }

    async fn heartbeat(&self) -> api::Result<()> {
        self.store.heartbeat().await
    }

    async fn get(&self, key: &Key) -> api::Result<Option<Entry>> {
        self.store.get(key).await
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        self.store.list(under, depth)
    }

    async fn watch(&self, watch: Watch) -> api::Result<Changes> {
        self.store.watch(watch).await
    }

    async fn close(&self) -> api::Result<()> {
        self.store.close().await
    }
}
