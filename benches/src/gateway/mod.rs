//! The gateway on PostgreSQL and MariaDB, beside a real ZooKeeper and beside direct clients.

mod idle_sessions;
mod large_tree;
mod process;
mod speed;

use anyhow::Result;
use rollkeep_test_servers::Kind;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::process::serve;
use crate::{options::Options, stores};

pub async fn run(options: &Options) -> Result<()> {
    // Each session takes a file in this process, and one in the gateway, which inherits the limit.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let mut databases = Vec::new();
    for &kind in options.stores.iter().filter(|it| matches!(it, Kind::Postgres | Kind::MariaDb)) {
        databases.push(stores::start_with_counters(kind, stores::setup(kind, options)?).await?);
    }
    // The heap that ZooKeeper's own start script gives it.
    let zookeeper = stores::setup(Kind::ZooKeeper, options)?.java_heap(1000).start()?;
    let servers: Vec<_> = databases.iter().map(|(server, _)| server).collect();
    speed::run(&servers, &zookeeper, options).await?;
    large_tree::run(&servers, &zookeeper, options).await?;
    drop(zookeeper);
    idle_sessions::run(&mut databases, options).await
}
