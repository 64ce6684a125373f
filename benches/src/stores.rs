//! The servers under measurement, and what is put in them.

use std::process::Command;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{Client, Config, Transaction};
use rollkeep_test_servers::{Kind, Server, Setup};
use rollkeep_workloads::{VALUE, Workload};

use crate::{database::Database, options::Options, peer::Peer};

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

/// Starts an SQL server that counts statements, and connects to it as its administrator.
pub async fn start_with_counters(kind: Kind, mut setup: Setup) -> Result<(Server, Database)> {
    let is_postgres = kind == Kind::Postgres;
    if is_postgres {
        // With room for every distinct statement, since an evicted one takes its count along.
        setup = setup.option("shared_preload_libraries", "pg_stat_statements");
        setup = setup.option("pg_stat_statements.max", 50_000);
    }
    let server = setup.start()?;
    let mut database = Database::connect(&server.admin_url()).await?;
    if is_postgres {
        database.execute("CREATE EXTENSION pg_stat_statements").await?;
    }
    Ok((server, database))
}

/// Has the last release create the tables, if its program was given. So Rollkeep is measured as it
/// runs after an upgrade.
pub async fn create_as_released(url: &str, options: &Options) -> Result<()> {
    let Some(program) = &options.released else { return Ok(()) };
    let mut command = Command::new(program);
    command.args(["subject", "rollkeep", url]);
    let mut released = Peer::start(command)?;
    released.ask(&format!("{} /released 1", Workload::Put)).await?;
    released.ask("go").await.map(drop)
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
