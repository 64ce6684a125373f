//! `rollkeep copy-from-zookeeper` and `rollkeep copy-to-zookeeper`: the way into a gateway's store,
//! and the way back.

use std::path::PathBuf;

use clap::Args;
use rollkeep::Config;
use rollkeep_gateway::copy::{self, Report, ZooKeeper};

use crate::{
    arguments::other_store,
    context::Context,
    error::{CliError, CliResult, print_message},
    escape::escape_controls,
    output::Output,
};

const NOT_KEPT_INWARD: &str = "Containers and TTL nodes cannot be told from persistent nodes, so \
                               they become persistent. Null data becomes empty data.";
const NOT_KEPT_OUTWARD: &str = "Stats and sequence counters start again, and ZooKeeper has zxids \
                                of its own. Null data becomes empty data.";

#[derive(Args)]
#[command(after_help = "No gateway may be serving, and its namespace must have no nodes.")]
pub struct CopyFromZooKeeper {
    #[command(flatten)]
    source: Address,
    /// Only read ZooKeeper, and report what a copy would miss
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
#[command(after_help = "No gateway may be serving, and ZooKeeper must have none of the nodes.")]
pub struct CopyToZooKeeper {
    #[command(flatten)]
    target: Address,
}

#[derive(Args)]
struct Address {
    /// The ZooKeeper, such as zookeeper://zk1,zk2; a path limits the copy to that subtree
    #[arg(value_name = "ZOOKEEPER_URL", required_unless_present = "zookeeper_config")]
    zookeeper_url: Option<String>,
    /// A file whose `registry` keys describe the ZooKeeper
    #[arg(long, value_name = "FILE")]
    zookeeper_config: Option<PathBuf>,
}

impl CopyFromZooKeeper {
    pub async fn run(self, context: &mut Context) -> CliResult {
        if self.dry_run {
            let report = copy::preview(&ZooKeeper::connect(self.source.config()).await?).await?;
            return print(&report, "would be copied", NOT_KEPT_INWARD, &mut context.output).await;
        }
        context.resolve()?;
        let source = ZooKeeper::connect(self.source.config()).await?;
        context
            .with_client(async |client, output| {
                let report = copy::from_zookeeper(&source, client).await?;
                print(&report, "copied and checked", NOT_KEPT_INWARD, output).await
            })
            .await
    }
}

impl CopyToZooKeeper {
    pub async fn run(self, context: &mut Context) -> CliResult {
        context.resolve()?;
        let target = ZooKeeper::connect(self.target.config()).await?;
        context
            .with_client(async |client, output| {
                let report = copy::to_zookeeper(client, &target).await?;
                print(&report, "copied", NOT_KEPT_OUTWARD, output).await
            })
            .await
    }
}

impl Address {
    fn config(&self) -> Config {
        other_store(self.zookeeper_url.as_deref(), self.zookeeper_config.as_deref())
    }
}

/// Prints a line for each problem, and fails if there is one.
async fn print(report: &Report, outcome: &str, not_kept: &str, output: &mut Output) -> CliResult {
    let Report { nodes, ephemerals, problems, .. } = report;
    let printed = async {
        if output.is_json {
            output.json(report).await?;
        } else {
            for problem in problems {
                output
                    .line(format!("{}: {}", escape_controls(&problem.path), problem.kind))
                    .await?;
            }
        }
        output.flush().await
    };
    let printed = printed.await;
    print_message(format_args!("nodes {outcome}: {nodes}; ephemeral nodes left out: {ephemerals}"));
    print_message(not_kept);
    // The problems decide the status even if nobody reads the output.
    match problems.len() {
        0 => printed,
        count => Err(CliError::answer_is_no(format_args!("problems that need attention: {count}"))),
    }
}
