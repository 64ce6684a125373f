//! The workloads that `rollkeep bench` and the project's benchmarks share.
//!
//! This crate is internal to Rollkeep. Its API may change in any release.

mod benchmark;
mod client;
mod sample;
mod workload;

pub use benchmark::Benchmark;
pub use client::{BenchClient, VALUE, ValueStream};
pub use sample::Sample;
pub use workload::Workload;
