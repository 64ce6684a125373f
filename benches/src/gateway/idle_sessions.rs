//! What the database sees of idle sessions, each with an ephemeral node and a watch.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep_test_servers::Server;
use rollkeep_workloads::VALUE;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use zookeeper_client::{Acls, Client, CreateMode, OneshotWatcher, SessionState};

use super::process::GatewayProcess;
use crate::{database::Database, options::Options, report, usage};

#[derive(Serialize)]
struct Row {
    store: &'static str,
    sessions: usize,
    database_connections: u64,
    statements_per_s: f64,
    gateway_mb: f64,
    gateway_cpu_percent: f64,
}

pub async fn run(databases: &mut [(Server, Database)], options: &Options) -> Result<()> {
    let mut rows = Vec::new();
    for (server, database) in databases {
        let url = format!("{}?table-prefix=idle_", server.url());
        let gateway = GatewayProcess::start_serving(&url).await?;
        let mut sessions = Vec::new();
        for count in [0, options.size(1000, 2), options.size(10_000, 20)] {
            eprintln!("gateway: {count} idle sessions on {}", server.kind());
            let joins = stream::iter(sessions.len()..count).map(|it| join(&gateway.address, it));
            sessions.extend(joins.buffer_unordered(200).try_collect::<Vec<_>>().await?);
            // Until the spare connections have closed.
            sleep(Duration::from_millis(options.size(7000, 100))).await;
            let (began, cpu) = (Instant::now(), usage::family_time(gateway.id));
            let before = database.statements().await?;
            sleep(Duration::from_millis(options.size(15_000, 100))).await;
            let statements = database.statements().await? - before;
            let (time, cpu) = (began.elapsed(), usage::family_time(gateway.id) - cpu);
            let is_connected = |it: &(Client, _)| it.0.state() == SessionState::SyncConnected;
            ensure!(sessions.iter().all(is_connected), "a session was lost");
            rows.push(Row {
                store: server.kind().name(),
                sessions: count,
                database_connections: database.connections().await?,
                statements_per_s: statements as f64 / time.as_secs_f64(),
                gateway_mb: usage::resident_megabytes(gateway.id)?,
                gateway_cpu_percent: 100.0 * cpu.div_duration_f64(time),
            });
        }
    }
    report::write("gateway-idle", &rows, options)
}

async fn join(address: &str, number: usize) -> Result<(Client, OneshotWatcher)> {
    let connector = Client::connector().with_session_timeout(Duration::from_secs(30));
    let client = connector.connect(address).await?;
    let ephemeral = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    client.create(&format!("/member-{number}"), &VALUE, &ephemeral).await?;
    let (_, watcher) = client.check_and_watch_stat(&format!("/inbox-{number}")).await?;
    Ok((client, watcher))
}
