//! The servers under measurement, and what is put in them.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{Client, Config, Transaction};
use rollkeep_test_servers::{Kind, Server, Setup};
use rollkeep_workloads::VALUE;

use crate::options::Options;

const KEYS_PER_DIRECTORY: usize = 100;

/// A server that flushes every commit, except in a smoke test.
pub fn setup(kind: Kind, options: &Options) -> Result<Setup> {
    let setup = if options.smoke { Setup::new(kind)? } else { Setup::new(kind)?.durable() };
    Ok(match kind {
        Kind::MariaDb | Kind::MySql => setup.option("max-connections", 5000),
        // The usual tick. That of the tests is much shorter.
        Kind::ZooKeeper => setup.option("tickTime", 2000),
        _ => setup,
    })
}

/// Starts one of each kind that was asked for.
pub fn start_all(options: &Options) -> Result<Vec<Server>> {
    options.stores.iter().map(|&kind| setup(kind, options)?.start()).collect()
}

/// The URL with MySQL's doorbell turned on; `None` for the other stores.
pub fn url_with_signal(server: &Server) -> Option<String> {
    matches!(server.kind(), Kind::MariaDb | Kind::MySql).then(|| server.url() + "?wake-up=signal")
}

/// Settings that no variable of the environment changes.
pub fn config(url: &str) -> Config {
    Config::from(url).without_environment()
}

/// Puts this many keys below `/data`, a hundred to a directory.
pub async fn fill(client: &Client, keys: usize) -> Result<()> {
    let directory = |directory| {
        let put = |all: Transaction, key| all.put(format!("/data/{directory}/{key}"), VALUE);
        client.commit((0..KEYS_PER_DIRECTORY).fold(Transaction::new(), put))
    };
    let commits = stream::iter(0..keys / KEYS_PER_DIRECTORY).map(directory).buffer_unordered(4);
    Ok(commits.try_for_each(async |_| Ok(())).await?)
}
