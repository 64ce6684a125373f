//! How the cost in one process grows with ten times the subscriptions, locks, waiters or members.
//!
//! Each measurement has a process of its own, so that its CPU time and memory are its own too.

mod cases;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use tokio::process::Command;

pub use self::cases::{Case, serve};
use crate::{
    options::Options,
    report::{self, median},
    stores,
};

const MEMORY: &str = "memory";

#[derive(Serialize)]
struct Row {
    store: &'static str,
    figure: &'static str,
    usual_count: usize,
    usual: f64,
    ten_times: f64,
    ratio: f64,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut rows = rows_of(MEMORY, "memory:", options).await?;
    for &kind in &options.stores {
        let server = stores::setup(kind, options)?.start()?;
        rows.extend(rows_of(kind.name(), &server.url(), options).await?);
    }
    report::write("cost-growth", &rows, options)
}

async fn rows_of(store: &'static str, url: &str, options: &Options) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    // A pick makes no call to the store.
    for &case in Case::value_variants().iter().filter(|it| **it != Case::Pick || store == MEMORY) {
        let usual_count = options.size(case.usual_count(), 2);
        // The small runs are short, and so vary more.
        let mut small = Vec::new();
        for _ in 0..options.rounds().min(3) {
            small.push(measure(case, url, usual_count).await?);
        }
        let large = measure(case, url, 10 * usual_count).await?;
        for (index, (figure, ten_times)) in case.figures().iter().zip(large).enumerate() {
            let usual = median(small.iter().map(|figures| figures[index]));
            let ratio = ten_times / usual;
            rows.push(Row { store, figure, usual_count, usual, ten_times, ratio });
        }
    }
    Ok(rows)
}

/// Returns a number for each of [`Case::figures`].
async fn measure(case: Case, url: &str, count: usize) -> Result<Vec<f64>> {
    let name = case.to_possible_value().context("the case has no name")?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["growth-case", name.get_name(), url, &count.to_string()]).kill_on_drop(true);
    let output = command.output().await?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{count} {} failed: {errors}", name.get_name());
    Ok(serde_json::from_slice(&output.stdout)?)
}
