//! A small workflow scheduler that survives crashes.
//!
//! ```text
//! cargo run --example scheduler [URL | FILE]        shows a crash, and then ends
//! cargo run --example scheduler node master m1 URL  runs one node
//! cargo run --example scheduler submit 7 flow.json URL
//! ```
//!
//! Each step moves a key in one fenced transaction, so a piece of work is always in exactly one
//! place. [`layout`] lists those places. A task runs at least once, and its result is recorded
//! exactly once.

pub(crate) mod layout;
mod master;
mod tasks;
mod worker;
pub(crate) mod workflow;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use rollkeep::{Client, Key};
use rollkeep_examples::{Node, NodeOptions, Role, Stage};

use self::{
    layout::Layout,
    workflow::{Task, Workflow},
};

/// How long a node waits before it repeats a call that has failed.
const RETRY: Duration = Duration::from_millis(500);

/// A workflow scheduler. With no command, it shows what happens when nodes crash
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    /// The registry's URL, or a configuration file [default: a temporary SQLite file]
    store: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run one master or worker
    Node(NodeOptions),
    /// Queue a workflow
    Submit {
        /// A number that no other workflow has
        id: u64,
        /// Its tasks, as JSON
        file: PathBuf,
        /// The registry's URL, or a configuration file
        store: String,
        /// The key that the cluster is kept below
        #[arg(long, default_value = "/cluster")]
        root: Key,
    },
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.command {
        None => Stage::play(arguments.store, play).await,
        Some(Command::Node(options)) => {
            Node::run(options, async |node| match node.role {
                Role::Master => master::run(node).await,
                Role::Worker => worker::run(node).await,
            })
            .await
        }
        Some(Command::Submit { id, file, store, root }) => {
            let read = || anyhow::Ok(serde_json::from_slice::<Workflow>(&std::fs::read(&file)?)?);
            let workflow = read().with_context(|| file.display().to_string())?;
            let client = Client::connect(rollkeep_examples::config(&store)).await?;
            let submitted = workflow.submit(&client, &Layout(root), id).await;
            client.close().await?;
            submitted
        }
    }
}

async fn play(stage: &mut Stage) -> Result<()> {
    const WORKFLOWS: usize = 12;
    println!("Starting 2 masters and 2 workers on {}", stage.client.config().plugin().name());
    stage.start(2, 2).await?;

    println!("Submitting {WORKFLOWS} workflows: extract, then clean and count, then publish");
    let layout = Layout(stage.root.clone());
    let workflow = Workflow::from_iter([
        ("extract", Task::new("sleep", "200", &[])),
        ("clean", Task::new("sleep", "400", &["extract"])),
        ("count", Task::new("shell", "echo 42", &["extract"])),
        ("publish", Task::new("sleep", "200", &["clean", "count"])),
    ]);
    for id in 0..WORKFLOWS {
        workflow.submit(&stage.client, &layout, id as u64).await?;
    }

    wait_for(&stage.client, &layout.results()?, WORKFLOWS).await?;
    println!("Killing master-1 and worker-1 in the middle of their work");
    stage.kill("master-1").await?;
    stage.kill("worker-1").await?;

    wait_for(&stage.client, &layout.finished()?, WORKFLOWS).await?;
    stage.hears("ALERT: master-1").await?;
    stage.hears("ALERT: worker-1").await?;
    let results = stage.client.list(layout.results()?).await?;
    let once = results.iter().filter(|result| result.version == result.created).count();
    println!(
        "All {WORKFLOWS} workflows finished: {} results, {once} of them written once",
        results.len()
    );
    Ok(())
}

/// Waits until there are this many entries below a key.
pub(crate) async fn wait_for(client: &Client, key: &Key, count: usize) -> Result<()> {
    let mut mirror = client.mirror(key).await?;
    while mirror.entries().len() < count {
        mirror.changed().await?;
    }
    Ok(())
}
