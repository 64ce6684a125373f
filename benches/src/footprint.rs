//! The memory of the command and of a client that writes for long, and the size of the tables.

use std::{
    fs::File,
    io::{BufWriter, Write},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rollkeep::Client;
use rollkeep_test_servers::{Kind, Server};
use rollkeep_workloads::VALUE;
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    process::{Child, Command},
    time::sleep,
};

use crate::{
    database::Database,
    options::Options,
    peer::Peer,
    report, stores,
    usage::{self, MEGABYTE},
};

const WRITERS: usize = 50;
const STEPS: usize = 10;
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Serialize)]
struct CommandRow {
    store: &'static str,
    command: &'static str,
    peak_mb: f64,
}

#[derive(Serialize)]
struct GrowthRow {
    store: &'static str,
    writes: usize,
    client_mb: f64,
    tables_mb: f64,
}

pub async fn run(options: &Options) -> Result<()> {
    let (mut commands, mut growth) = (Vec::new(), Vec::new());
    for &kind in &options.stores {
        let server = stores::setup(kind, options)?.start()?;
        let row = |command, peak_mb| CommandRow { store: kind.name(), command, peak_mb };
        commands.push(row("register", register(&server, options).await?));
        if matches!(kind, Kind::Postgres | Kind::MariaDb) {
            growth.extend(rewrite(&server, options).await?);
        }
        if kind == Kind::Postgres {
            let [import, export] = import_and_export(&server, options).await?;
            commands.extend([row("import", import), row("export", export)]);
        }
    }
    report::write("commands", &commands, options)?;
    if growth.is_empty() { Ok(()) } else { report::write("growth", &growth, options) }
}

/// The `rollkeep` that was built with this program.
fn rollkeep(server: &Server) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("rollkeep"));
    command.env_clear().env("REGISTRY_URL", server.url()).stdout(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

async fn register(server: &Server, options: &Options) -> Result<f64> {
    let client = Client::connect(stores::config(&server.url())).await?;
    let mut registered = client.mirror("/nodes").await?;
    let mut process = rollkeep(server)?.args(["register", "/nodes/one", "up"]).spawn()?;
    tokio::select! {
        changed = registered.changed() => changed?,
        status = process.wait() => anyhow::bail!("`rollkeep register` ended with {}", status?),
    }
    sleep(4 * options.window()).await;
    client.close().await?;
    usage::peak_megabytes(process.id().context("it has ended")?)
}

/// A million writes to the same keys, by a process that does nothing else.
async fn rewrite(server: &Server, options: &Options) -> Result<Vec<GrowthRow>> {
    let mut writer = Peer::start_own(&["rewriter", &server.url()])?;
    let mut database = Database::connect(&server.admin_url()).await?;
    let (per_step, mut rows) = (options.size(1_000_000, 1000) / STEPS, Vec::new());
    for step in 1..=STEPS {
        rows.push(GrowthRow {
            store: server.kind().name(),
            writes: step * per_step,
            client_mb: writer.ask(&per_step.to_string()).await?.parse()?,
            tables_mb: database.table_bytes(server).await? as f64 / MEGABYTE,
        });
    }
    Ok(rows)
}

/// That process. To a number it makes so many writes, and answers with its megabytes.
pub async fn serve_rewrites(url: &str) -> Result<()> {
    let client = Client::connect(stores::config(url)).await?;
    let mut input = BufReader::new(stdin()).lines();
    while let Some(line) = input.next_line().await? {
        let writes: usize = line.parse()?;
        let write = async |key| {
            for _ in 0..writes / WRITERS {
                client.put(format!("/rewritten/{key}"), VALUE).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..WRITERS).map(write)).await?;
        println!("{}", usage::resident_megabytes(std::process::id())?);
    }
    Ok(())
}

/// The peaks for a million keys.
async fn import_and_export(server: &Server, options: &Options) -> Result<[f64; 2]> {
    let (keys, folder) = (options.size(1_000_000, 100), tempfile::tempdir()?);
    let (input, output) = (folder.path().join("in.jsonl"), folder.path().join("out.jsonl"));
    let (mut file, value) = (BufWriter::new(File::create(&input)?), str::from_utf8(&VALUE)?);
    writeln!(file, r#"{{"rollkeep_export":1}}"#)?;
    for key in 0..keys {
        writeln!(file, r#"{{"key":"/data/{}/{key}","value":"{value}"}}"#, key / 100)?;
    }
    writeln!(file, r#"{{"end_revision":1}}"#)?;
    file.flush()?;
    let import = peak(rollkeep(server)?.arg("import").arg(&input).spawn()?).await?;
    let mut export = rollkeep(server)?;
    let export =
        peak(export.args(["export", "/data"]).stdout(File::create(&output)?).spawn()?).await?;
    let lines = std::io::BufRead::lines(std::io::BufReader::new(File::open(output)?)).count();
    ensure!(lines == keys + 2, "the export has {lines} lines");
    Ok([import, export])
}

/// The last peak that was seen before the process ended.
async fn peak(mut process: Child) -> Result<f64> {
    let (id, mut peak) = (process.id().context("it has ended")?, 0.0);
    loop {
        peak = usage::peak_megabytes(id).unwrap_or(peak);
        if let Ok(status) = tokio::time::timeout(LOOK_INTERVAL, process.wait()).await {
            ensure!(status?.success(), "the command failed");
            return Ok(peak);
        }
    }
}
