//! The command-line options that the parts share.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use rollkeep_test_servers::Kind;
use rollkeep_workloads::Workload;

#[derive(Args)]
pub struct Options {
    /// Only these stores
    #[arg(long = "store", value_delimiter = ',', default_values_t = Kind::ALL)]
    pub stores: Vec<Kind>,
    /// Only these workloads of `speed`
    #[arg(long = "workload", value_delimiter = ',', default_values_t = Workload::ALL)]
    pub workloads: Vec<Workload>,
    /// Only these numbers of workers in `load`
    #[arg(long, value_delimiter = ',')]
    pub workers: Vec<usize>,
    /// How often each measurement is repeated
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Where the JSON, the tables and the charts go
    #[arg(long, default_value = "target/bench")]
    pub out: PathBuf,
    /// The last release's build of this program, which creates the SQL tables and is a baseline
    #[arg(long)]
    pub released: Option<PathBuf>,
    /// Only check that everything runs: the figures mean nothing
    #[arg(long)]
    pub smoke: bool,
}

impl Options {
    /// Returns `real`, or `smoke` in a smoke test.
    pub fn size<T>(&self, real: T, smoke: T) -> T {
        if self.smoke { smoke } else { real }
    }

    pub fn rounds(&self) -> u32 {
        self.size(self.rounds, 1)
    }

    /// How long one measurement lasts.
    pub fn window(&self) -> Duration {
        Duration::from_millis(self.size(1000, 50))
    }
}
