//! Real servers for tests: each on a free loopback port, in a temporary folder of its own.
//!
//! A server and its folder go when the value is dropped, and also when the process exits or is
//! killed. Every call on a server blocks. A test binary sets `harness = false` and declares what each test
//! needs:
//!
//! ```no_run
//! use rollkeep_test_servers::{Kind, run, shared, trial};
//!
//! fn main() -> std::process::ExitCode {
//!     run(vec![trial("postgres::has_a_url", [Kind::Postgres.need()], || {
//!         anyhow::ensure!(shared(Kind::Postgres)?.url().starts_with("postgres:"));
//!         Ok(())
//!     })])
//! }
//! ```

mod accounts;
mod certificates;
mod etcdctl;
mod java;
mod kind;
mod launch;
mod need;
mod pgbouncer;
mod port;
mod released;
mod sandbox;
mod server;
mod wait;

pub use libtest_mimic::Trial;

pub use accounts::Accounts;
pub use certificates::{Authority, Identity};
pub use java::{
    CURATOR_DISCOVERY, FULL_JIT, compile_for_curator, curator_needs, java, zookeeper_jars,
};
pub use kind::Kind;
pub use launch::zookeeper_status;
pub use need::{Need, find_program, python, run, run_at_once, trial};
pub use pgbouncer::PgBouncer;
pub use port::Port;
pub use released::released_binary;
pub use sandbox::{Daemon, Sandbox};
pub use server::{ADMIN, Backup, DATABASE, PASSWORD, Server, Setup, USER, shared};
pub use wait::{soon, until};
