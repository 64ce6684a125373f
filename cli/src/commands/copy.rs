//! `rollkeep copy-from-zookeeper` and `rollkeep copy-to-zookeeper`: copy nodes from a ZooKeeper to
//! the gateways' store, and back.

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

const NOT_KEPT_INWARD: &str =
    "Containers and TTL nodes become persistent nodes. Null data becomes empty data.";
const NOT_KEPT_OUTWARD: &str = "Stats and sequence counters start again, and the nodes get new \
                                zxids. Null data becomes empty data.";

#[derive(Args)]
#[command(after_help = "Stop all gateways first. The command refuses to copy if the gateways \
                        already have nodes in this store and namespace.")]
pub struct CopyFromZooKeeper {
    #[command(flatten)]
    source: Address,
    /// Only read ZooKeeper, and report what a copy would miss
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
#[command(
    after_help = "Stop all gateways first. The command refuses to copy if ZooKeeper already \
                        has one of the nodes."
)]
pub struct CopyToZooKeeper {
    #[command(flatten)]
    target: Address,
}

#[derive(Args)]
struct Address {
    /// ZooKeeper's URL, such as zookeeper://zk1,zk2. Add a path to copy only that subtree
    #[arg(value_name = "ZOOKEEPER_URL", required_unless_present = "zookeeper_config")]
    zookeeper_url: Option<String>,
    /// Read ZooKeeper's address, namespace and account from the `registry` keys in this file
    #[arg(long, value_name = "FILE")]
    zookeeper_config: Option<PathBuf>,
}

impl CopyFromZooKeeper {
    pub async fn run(self, context: &mut Context) -> CliResult {
        if self.dry_run {
            let report = copy::dry_run(&ZooKeeper::connect(self.source.config()).await?).await?;
            return print(&report, "that would be copied", NOT_KEPT_INWARD, &mut context.output)
                .await;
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
