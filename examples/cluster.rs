//! Starts masters and workers as processes, and then kills a worker. Every master notices that the
//! worker is gone, and exactly one of them handles the failover.
//!
//! `cargo run --example cluster [URL | FILE]`

use anyhow::Result;
use clap::{Parser, Subcommand};
use rollkeep::{
    group::{Member, Strategy},
    load::LoadReport,
};
use rollkeep_examples::{Node, NodeOptions, Role, Stage};

/// Starts a small cluster, and shows what happens when a worker crashes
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
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.command {
        None => Stage::play(arguments.store, play).await,
        Some(Command::Node(options)) => Node::run(options, node).await,
    }
}

async fn play(stage: &mut Stage) -> Result<()> {
    println!("Starting 2 masters and 3 workers on {}", stage.client.config().plugin().name());
    stage.start(2, 3).await?;
    stage.hears("work goes to worker-1, worker-2, worker-3").await?;

    println!("Killing worker-2, whose session expires in about 3 s");
    stage.kill("worker-2").await?;
    stage.hears("master-1: worker-2 is gone").await?;
    stage.hears("master-2: worker-2 is gone").await?;
    stage.hears("ALERT: worker-2").await?;
    println!("Both masters noticed, and one of them failed it over");
    Ok(())
}

async fn node(node: &Node) -> Result<()> {
    if node.role == Role::Worker {
        return node.serve(|| 0.0, async |_| std::future::pending().await).await;
    }
    // A real master would reassign the dead node's work here, as the scheduler example does.
    let take_over = async |_: &_| Ok(());
    tokio::try_join!(
        node.serve(|| 0.0, async |member| report_share(node, member).await),
        node.watch_the_cluster(),
        node.fail_over(Role::Master, take_over),
        node.fail_over(Role::Worker, take_over),
    )?;
    Ok(())
}

/// Prints this master's slot and the workers that it would send work to, each time they change.
async fn report_share(node: &Node, member: &Member<LoadReport>) -> Result<()> {
    let mut masters = node.group(Role::Master)?.view().await?;
    let mut workers = node.group(Role::Worker)?.view().await?;
    let mut said = String::new();
    loop {
        // `slot` and `pick` read the local views, and do not contact the store.
        let balancer = workers.balancer(Strategy::RoundRobin);
        let picks = (0..3).filter_map(|_| Some(balancer.pick()?.name.clone())).collect::<Vec<_>>();
        if let Some(slot) = masters.slot(member).filter(|_| !picks.is_empty()) {
            let (index, total, picks) = (slot.index(), slot.total(), picks.join(", "));
            let share = format!("I have slot {index} of {total}, and work goes to {picks}");
            if share != said {
                node.say(&share);
                said = share;
            }
        }
        tokio::select! {
            changed = masters.changed() => changed?,
            changed = workers.changed() => changed?,
        }
    }
}
