//! Every part of the benchmarks runs, and reports what it should. No figure is judged.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use rollkeep_test_servers::{Kind, Need, curator_needs, python, run_at_once, trial};
use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_rollkeep-benches");

/// A part, its stores, its report, and a figure that each of this many rows must have.
const RUNS: [(&str, &str, &str, &str, usize); 15] = [
    ("speed", "postgres", "speed", "median", 8 + 4 + 3),
    ("speed", "mariadb", "speed", "median", 8 + 7 + 4 + 3),
    ("speed", "sqlite", "speed", "median", 8 + 8 + 4),
    ("speed", "zookeeper", "speed", "times_curator", 3 * 8),
    ("speed", "etcd", "speed", "median", 2 * 8),
    ("wake", "mariadb", "wake", "event_ms", 2),
    ("scale", "sqlite", "scale", "ratio", 4),
    ("growth", "sqlite", "cost-growth", "ratio", 6 + 5),
    ("idle", "postgres", "idle", "followed_ratio", 1),
    ("load", "postgres", "load", "database_mb", 3 * 3),
    ("load", "mysql", "load", "database_mb", 2 * 3),
    ("footprint", "postgres", "growth", "tables_mb", 10),
    ("migration", "zookeeper,postgres", "migration", "median_s", 2),
    ("gateway", "postgres,zookeeper", "gateway-speed", "speed_against_zookeeper", 5),
    ("rebalance", "postgres", "rebalance", "crash_ms", 1),
];

fn main() -> std::process::ExitCode {
    let trials = RUNS.map(|run @ (part, stores, ..)| {
        let kinds = Kind::ALL.into_iter().filter(|kind| stores.contains(&format!("{kind}")));
        let mut needs: Vec<Need> = kinds.map(Kind::need).collect();
        match (part, stores) {
            ("speed", "postgres" | "mariadb") => needs.push(Need::new("tooz", python().map(drop))),
            ("speed", "zookeeper") => needs.extend(curator_needs()),
            ("speed", "etcd") => needs.push(Need::feature("etcd", cfg!(feature = "etcd"))),
            ("load", "postgres") => needs.push(Need::program("pgbouncer")),
            ("gateway", _) => needs.push(Need::program("jcmd")),
            ("footprint", _) => {
                needs.push(Need::file(
                    &Path::new(PROGRAM).with_file_name("rollkeep").to_string_lossy(),
                ));
            }
            _ => {}
        }
        trial(format!("{stores}::{part}_runs"), needs, move || check(run))
    });
    run_at_once(2, trials.into())
}

fn check((part, stores, report, figure, count): (&str, &str, &str, &str, usize)) -> Result<()> {
    let out = tempfile::tempdir()?;
    let mut command = Command::new(PROGRAM);
    command.args([part, "--smoke", "--store", stores, "--out"]).arg(out.path());
    // This build stands in for the last release's, which takes minutes to compile.
    let has_release = (part, stores) == ("speed", "sqlite");
    if has_release {
        command.args(["--released", PROGRAM]);
    }
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let json = std::fs::read(out.path().join(report).with_extension("json"))?;
    let rows: Vec<Value> = serde_json::from_slice(&json)?;
    ensure!(rows.len() == count, "{rows:?}");
    ensure!(rows.iter().all(|row| row[figure].as_f64() > Some(0.0)), "{rows:?}");
    ensure!(rows.iter().all(|row| row["extra_writes_per_s"].as_f64() != Some(0.0)), "{rows:?}");
    let compared = rows.iter().filter(|row| row["speed_against_release"].as_f64() > Some(0.0));
    ensure!(compared.count() == if has_release { 8 } else { 0 }, "{rows:?}");
    ensure!(part != "speed" || out.path().join("speed.svg").is_file(), "there is no chart");
    Ok(())
}
