//! A migrator or a client is killed after each step of a move.

use std::{
    env,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use rollkeep::{Client, ErrorKind, migration::Migration};
use rollkeep_test_servers::{Kind, Sandbox, Trial, shared, trial};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::cluster::{Cluster, StoreNamespace, until};

/// The steps after which a move is unfinished. The last is the decision.
const STEPS: [&str; 6] = ["checked", "copied", "frozen", "acknowledged", "verified", "decided"];
/// Makes this binary a child: JSON of the two URLs, the namespace, and for a migrator its steps.
const CHILD: &str = "ROLLKEEP_MIGRATION_CHILD";
/// The time to live of a key that must move with the cluster.
const TTL: Duration = Duration::from_secs(3600);

type Orders = (String, String, String, Option<usize>);

#[derive(Debug, Clone, Copy)]
enum Victim {
    Migrator,
    Client,
}

pub fn trials() -> impl Iterator<Item = Trial> {
    let cases = [Victim::Migrator, Victim::Client]
        .into_iter()
        .flat_map(|victim| (1..=STEPS.len()).map(move |steps| (victim, steps)));
    cases.map(|(victim, steps)| {
        let name = format!("{victim:?}_killed_when_{}", STEPS[steps - 1]).to_lowercase();
        let kinds = [Kind::ZooKeeper, Kind::Postgres];
        trial(name.clone(), kinds.map(Kind::need), move || {
            let [from, to] = kinds.map(|kind| {
                anyhow::Ok(StoreNamespace { url: shared(kind)?.url(), namespace: name.clone() })
            });
            crate::block_on(kill(victim, steps, from?, to?))
        })
    })
}

async fn kill(
    victim: Victim,
    steps: usize,
    from: StoreNamespace,
    to: StoreNamespace,
) -> Result<()> {
    let cluster = Cluster::default();
    let nodes = vec![
        cluster.start("a", from.config_towards(&to)).await?,
        cluster.start("b", from.config_towards(&to)).await?,
    ];
    cluster.makes_progress().await?;
    let began = Instant::now();
    nodes[0].client.put_with_ttl("/flag", "on", TTL).await?;
    let migrate = || Migration::new(from.config(), to.config()).run();

    let sandbox = Sandbox::new()?;
    let child_steps = matches!(victim, Victim::Migrator).then_some(steps);
    let orders: Orders = (from.url.clone(), to.url.clone(), from.namespace.clone(), child_steps);
    let mut command = Command::from(sandbox.command(env::current_exe()?));
    let mut child =
        command.env(CHILD, serde_json::to_string(&orders)?).stdout(Stdio::piped()).spawn()?;
    let mut said = BufReader::new(child.stdout.take().context("no output")?).lines();
    said.next_line().await?.context("the child failed")?;
    let has_moved = match victim {
        Victim::Migrator => {
            child.kill().await?;
            steps == STEPS.len()
        }
        Victim::Client => {
            let mut rest = migrate();
            rest.by_ref().take(steps).try_collect::<Vec<_>>().await?;
            child.kill().await?;
            rest.try_collect::<Vec<_>>().await?;
            true
        }
    };

    cluster.makes_progress().await?;
    let (home, other) = if has_moved { (&to, &from) } else { (&from, &to) };
    let refusal = Client::connect(other.config()).await.map(drop).map_err(|error| error.kind());
    ensure!(refusal == Err(ErrorKind::Moved), "the other store answers {refusal:?}");
    let backend = home.config().resolve()?.plugin().name();
    let is_home = |node: &crate::cluster::Node| node.client.config().plugin().name() == backend;
    until("every node on one side", async || Ok(nodes.iter().all(is_home))).await?;

    // Refused until the killed migrator's session has ended.
    let try_again = async || match migrate().try_collect::<Vec<_>>().await {
        Err(error) if error.to_string().contains("another migration") => Ok(false),
        result => Ok(result.map(|_| true)?),
    };
    until("a second try", try_again).await?;
    cluster.makes_progress().await?;
    let reader = Client::connect(to.config()).await?;
    let left = reader.time_to_live("/flag").await?.context("the flag has no time to live")?;
    ensure!(left + began.elapsed() >= TTL, "the flag has only {left:?} left");
    reader.close().await?;
    cluster.audit(nodes, &to).await
}

/// In a child: gets to where it is to be killed, says so, and waits.
pub fn run_if_child() -> Option<Result<()>> {
    let orders = env::var(CHILD).ok()?;
    Some(crate::block_on(async {
        let (from, to, namespace, steps): Orders = serde_json::from_str(&orders)?;
        let [from, to] = [from, to].map(|url| StoreNamespace { url, namespace: namespace.clone() });
        let mut migration = Migration::new(from.config(), to.config()).run();
        let _held = match steps {
            Some(steps) => {
                migration.by_ref().take(steps).try_collect::<Vec<_>>().await.map(|_| None)?
            }
            None => Some(
                Client::connect(from.config_towards(&to)).await?.lock("/its-own").acquire().await?,
            ),
        };
        println!("ready");
        std::future::pending().await
    }))
}
