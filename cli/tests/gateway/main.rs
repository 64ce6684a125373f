//! `rollkeep serve` as real processes, with real clients.

mod case;
mod cluster;
mod failover;
mod fencing;
mod history;
mod library;
mod members;
mod process;
mod recipes;
mod restarts;
mod site;
mod suite;
mod wire;
mod zkcli;

use std::process::ExitCode;

use rollkeep_conformance::CASES_AT_ONCE;
use rollkeep_test_servers::run_at_once;

fn main() -> ExitCode {
    // The longest tests come first.
    let topics = [
        failover::trials(),
        history::trials(),
        fencing::trials(),
        restarts::trials(),
        recipes::trials(),
        zkcli::trials(),
        suite::trials(),
    ];
    run_at_once(CASES_AT_ONCE, topics.into_iter().flatten().collect())
}
