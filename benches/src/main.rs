//! Rollkeep's benchmarks. `scripts/bench` runs them, and `docs/performance.md` gives the method.

mod chart;
mod database;
mod footprint;
mod gateway;
mod growth;
mod idle;
mod load;
mod migration;
mod node;
mod options;
mod peer;
mod rebalance;
mod report;
mod scale;
mod speed;
mod stores;
mod subject;
mod usage;
mod wake;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

use crate::options::Options;

/// Measures Rollkeep and its peers on servers that it starts
#[derive(Parser)]
#[command(name = "scripts/bench", args_conflicts_with_subcommands = true)]
struct Arguments {
    /// The parts to run; by default all
    parts: Vec<Part>,
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Every workload, on every back end and peer
    Speed,
    /// A put and an event after a time without any
    Wake,
    /// 100,000 keys against 10,000
    Scale,
    /// Ten times the subscriptions, locks, waiters and members in one process
    Growth,
    /// What 90 idle subscribers cost the database and a writer
    Idle,
    /// What 10, 100 and 1,000 clients cost the database
    Load,
    /// Memory and table sizes
    Footprint,
    /// How long a live migration holds up writes
    Migration,
    /// The gateway beside ZooKeeper: speed, a million nodes, and 10,000 idle sessions
    Gateway,
    /// How long partitions take to be shared evenly after a join, a departure and a crash
    Rebalance,
}

/// The processes that the parts start.
#[derive(Subcommand)]
enum Child {
    #[command(hide = true)]
    Subject { driver: subject::Driver, url: String },
    #[command(hide = true)]
    Node { role: node::Role, url: String, interval_ms: u64 },
    #[command(hide = true)]
    Rewriter { url: String },
    #[command(hide = true)]
    GrowthCase { case: growth::Case, url: String, count: usize },
    #[command(hide = true)]
    GatewayProcess { url: String },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { mut parts, options, child } = Arguments::parse();
    match child {
        Some(Child::Subject { driver, url }) => return subject::serve(driver, &url).await,
        Some(Child::Node { role, url, interval_ms }) => {
            return node::serve(role, &url, Duration::from_millis(interval_ms)).await;
        }
        Some(Child::Rewriter { url }) => return footprint::serve_rewrites(&url).await,
        Some(Child::GrowthCase { case, url, count }) => {
            return growth::serve(case, &url, count).await;
        }
        Some(Child::GatewayProcess { url }) => return gateway::serve(&url).await,
        None => {}
    }
    if parts.is_empty() {
        parts = Part::value_variants().to_vec();
    }
    std::fs::create_dir_all(&options.out)?;
    for part in parts {
        match part {
            Part::Speed => speed::run(&options).await,
            Part::Wake => wake::run(&options).await,
            Part::Scale => scale::run(&options).await,
            Part::Growth => growth::run(&options).await,
            Part::Idle => idle::run(&options).await,
            Part::Load => load::run(&options).await,
            Part::Footprint => footprint::run(&options).await,
            Part::Migration => migration::run(&options).await,
            Part::Gateway => gateway::run(&options).await,
            Part::Rebalance => rebalance::run(&options).await,
        }?;
    }
    Ok(())
}
