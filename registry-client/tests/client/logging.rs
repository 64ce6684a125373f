//! What a client writes to the log.

use std::{
    fs::{self, File},
    time::Duration,
};

use futures::TryStreamExt;
use rollkeep::{Client, migration::Migration};
use tempfile::NamedTempFile;
use tracing::{Dispatch, subscriber::NoSubscriber};

use crate::store::Store;

#[tokio::test(start_paused = true)]
async fn after_a_move_each_client_logs_its_new_store_without_secrets() {
    let log = NamedTempFile::new().unwrap();
    let file = File::options().append(true).open(&log).unwrap();
    // With only one subscriber, tracing would let another test's thread turn these events off.
    let _second = Dispatch::new(NoSubscriber::new());
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(file).finish();
    let _installed = tracing::subscriber::set_default(subscriber);

    let (old, new) = (Store::new(), Store::new());
    let config = old.config().set("next", format!("{}&namespace=new&password=hunter2", new.url()));
    let _writer = Client::connect(config.clone()).await.unwrap();
    let _reader = Client::connect_read_only(config.clone()).await.unwrap();
    let migration = Migration::new(old.config(), new.config().set("namespace", "new"));
    migration.run().try_collect::<Vec<_>>().await.unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    let _started_later = Client::connect(config).await.unwrap();

    let text = fs::read_to_string(&log).unwrap();
    let (address, _parameters) = new.url().split_once('?').unwrap();
    let message = format!("this client now uses memory at {address}, namespace /new");
    let lines = text.lines().filter(|line| line.ends_with(&message));
    let levels: Vec<_> = lines.filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(levels, ["WARN", "WARN", "INFO"], "{text}");
    assert!(!text.contains("hunter2"), "{text}");
}
