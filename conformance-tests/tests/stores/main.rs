//! What is particular to ZooKeeper and etcd: other people's clients, accounts, TLS and clusters.

mod accounts;
mod ages;
mod cluster;
mod cost;
mod curator;
mod directories;
mod ephemerals;
mod etcdctl;
mod failover;
mod frame;
mod history;
mod limits;
mod races;
mod read_only;
mod tls;
mod ttl;
mod zkcli;

use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

/// Most tests start servers of their own, and then wait.
const TESTS_AT_ONCE: usize = 3;

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env()).init();
    let topics = [
        failover::trials(),
        accounts::trials(),
        tls::trials(),
        curator::trials(),
        zkcli::trials(),
        etcdctl::trials(),
        races::trials(),
        directories::trials(),
        limits::trials(),
        cost::trials(),
        ephemerals::trials(),
        ttl::trials(),
        read_only::trials(),
        history::trials(),
        ages::trials(),
    ];
    rollkeep_test_servers::run_at_once(TESTS_AT_ONCE, topics.into_iter().flatten().collect())
}
