//! A client on a thread of its own. These tests have no tokio runtime, and use real time.

use std::{
    cell::Cell,
    io::Cursor,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, executor::block_on};
use rollkeep::{
    Client, Config, ErrorKind, Result, Scope, Subscription, Transaction,
    api::{Plugin, Registry, Settings, async_trait},
    export::Import,
    migration::Migration,
    once::Start,
};
use rollkeep_memory::MemoryPlugin;

use crate::store::{Store, faults};

const WAIT_LIMIT: Duration = Duration::from_secs(60);

fn on_own_thread(store: &Store) -> Config {
    store.config().set("own-thread", "true").set("session-timeout", "60s")
}

/// Runs a test without any runtime, and fails if it does not end.
fn without_runtime(test: impl Future<Output = Result<()>> + Send + 'static) {
    let (sender, result) = mpsc::channel();
    thread::spawn(move || sender.send(block_on(test)));
    result.recv_timeout(WAIT_LIMIT).unwrap().unwrap();
}

/// The memory back end. It reports when a thread on which it opened a session ends.
struct ThreadWatcher(Sender<()>);

struct SendOnDrop(Sender<()>);

impl Drop for SendOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(());
    }
}

#[async_trait]
impl Plugin for ThreadWatcher {
    fn name(&self) -> &'static str {
        MemoryPlugin.name()
    }

    fn schemes(&self) -> &'static [&'static str] {
        MemoryPlugin.schemes()
    }

    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        thread_local!(static AT_EXIT: Cell<Option<SendOnDrop>> = const { Cell::new(None) });
        AT_EXIT.set(Some(SendOnDrop(self.0.clone())));
        MemoryPlugin.open(settings).await
    }
}

fn client_and_end_of_its_thread(store: &Store) -> (Client, Receiver<()>) {
    let (sender, ended) = mpsc::channel();
    let config = on_own_thread(store).plugin(ThreadWatcher(sender));
    (block_on(Client::connect(config)).unwrap(), ended)
}

#[test]
fn the_thread_ends_when_the_last_handle_is_dropped() {
    let store = Store::new();
    let (client, ended) = client_and_end_of_its_thread(&store);
    let registration = block_on(client.register("/me", "")).unwrap();
    let closed = client.closed();
    drop(client);
    assert!(registration.is_held() && ended.try_recv().is_err());
    drop(registration);
    ended.recv_timeout(WAIT_LIMIT).unwrap();
    assert_eq!(closed.now_or_never().unwrap().kind(), ErrorKind::Closed);
    let other = block_on(Client::connect(on_own_thread(&store))).unwrap();
    assert!(!block_on(other.exists("/me")).unwrap());
}

#[test]
fn a_subscription_can_be_kept_in_a_thread_local() {
    thread_local!(static KEPT: Cell<Option<Subscription>> = const { Cell::new(None) });
    let client = block_on(Client::connect(on_own_thread(&Store::new()))).unwrap();
    let closed = client.closed();
    let keep = move || {
        // Used before tokio's own thread-local value, it is dropped after that one.
        KEPT.set(None);
        KEPT.set(Some(block_on(client.subscribe("/k", Scope::Key)).unwrap()));
    };
    thread::spawn(keep).join().unwrap();
    without_runtime(async move {
        assert_eq!(closed.await.kind(), ErrorKind::Closed);
        Ok(())
    });
}

#[test]
fn calls_return_after_close_has_ended_the_thread() {
    let (client, ended) = client_and_end_of_its_thread(&Store::new());
    without_runtime(async move {
        let (lock, registration) = (client.lock("/l"), client.register("/me", "").await?);
        let guard = lock.acquire().await?;
        let events = client.subscribe("/me", Scope::Key).await?;
        let mut scan = client.scan("/");
        scan.try_next().await?;
        let mut failovers = client.group::<()>("/g")?.failovers(WAIT_LIMIT).await?;
        client.close().await?;
        ended.recv_timeout(WAIT_LIMIT).unwrap();

        let errors = [
            client.get("/k").await.unwrap_err(),
            client.put("/k", "").await.unwrap_err(),
            client.register("/k", "").await.unwrap_err(),
            lock.acquire_timeout(WAIT_LIMIT).await.unwrap_err(),
            registration.update("").await.unwrap_err(),
            failovers.next().await.unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Closed; 6]);
        assert!(scan.try_collect::<Vec<_>>().await.is_err());
        assert_eq!(events.count().await, 2, "the present entry and Synced");
        guard.lost().await;
        guard.release().await?;
        registration.withdraw().await?;
        client.close().await
    });
}

#[test]
fn a_cut_off_holder_hears_of_its_loss_and_of_the_clients_end() {
    let config = on_own_thread(&Store::new())
        .set("session-timeout", "6s")
        .set("disconnect-strategy.strategy", "stop");
    without_runtime(async move {
        let client = Client::connect(config).await?;
        let guard = client.lock("/l").acquire().await?;
        faults(&client).cut_off();
        guard.lost().await;
        let reason = client.closed().await;
        assert!(reason.to_string().contains("the disconnect strategy is stop"), "{reason}");
        Ok(())
    });
}

#[test]
fn the_recipes_need_no_runtime() {
    let config = on_own_thread(&Store::new());
    without_runtime(async move {
        let client = Client::connect(config).await?;
        let group = client.group::<()>("/g")?;
        let mut failovers = group.failovers(Duration::from_millis(50)).await?;
        drop(group.join("crashed", &()).await?);
        failovers.next().await?.complete(Transaction::new()).await?;

        let election = client.election("/e");
        let _leadership = election.campaign("me").await?;
        assert!(matches!(election.observe().await?.try_next().await?, Some(Some(_))));

        let mut limit = client.live_value("/limit", 0).await?;
        let Start::Run(run) = client.once("/job", WAIT_LIMIT).try_start().await? else {
            panic!("nobody else has run the job")
        };
        run.complete_with(Transaction::new().put_json("/limit", &1)).await?;
        limit.changed().await?;
        assert_eq!(*limit.get(), 1);

        let mut member = client.partitions("/p", 1)?.join().await?;
        let partition = member.next().await?;
        let hand_over = async {
            partition.revoked().await;
            partition.release().await
        };
        futures::try_join!(member.leave(), hand_over)?;
        client.close().await
    });
}

#[test]
fn an_import_and_a_migration_need_no_runtime() {
    let (old, new) = (Store::new(), Store::new());
    without_runtime(async move {
        let client = Client::connect(on_own_thread(&old).set("next", new.url())).await?;
        client.put("/k", "v").await?;
        let lines: Vec<_> = client.export("/").try_collect().await?;
        client.delete("/k").await?;
        let import = Import::from_reader(Cursor::new(lines.join(&b'\n'))).await?;
        import.run(&client).try_collect::<Vec<_>>().await?;

        let migration = Migration::new(on_own_thread(&old), on_own_thread(&new));
        migration.run().try_collect::<Vec<_>>().await?;
        assert_eq!(client.get("/k").await?.unwrap().value, "v");
        client.close().await
    });
}

#[test]
fn a_runtime_without_timers_is_enough() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let client = Client::connect(on_own_thread(&Store::new())).await.unwrap();
        let lock = client.lock("/l");
        let guard = lock.acquire().await.unwrap();
        assert!(lock.acquire_timeout(Duration::from_millis(10)).await.unwrap().is_none());
        assert!(guard.lost().now_or_never().is_none());
        client.close().await.unwrap();
    });
}

#[test]
fn connecting_without_a_runtime_names_the_setting() {
    let error = block_on(Client::connect(Store::new().config())).unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("own-thread"));
}

#[test]
fn the_next_store_cannot_have_another_setting() {
    let config = on_own_thread(&Store::new());
    config.clone().set("next", "memory:b").resolve().unwrap();
    let error = config.set("next", "memory:b?own-thread=false").resolve().unwrap_err();
    assert!(error.to_string().contains("the same as registry.own-thread"), "{error}");
}
