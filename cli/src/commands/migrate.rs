//! `rollkeep migrate`: moves the registry and its running clients to another store.

use std::path::PathBuf;

use clap::Args;
use futures::TryStreamExt;
use rollkeep::{Config, migration::Migration};

use crate::{
    arguments::other_store,
    context::Context,
    error::{CliError, CliResult},
    signals::Signals,
};

#[derive(Args)]
#[command(after_help = "Before you start, set registry.next to the target in every Rollkeep \
                        client, and stop all clients that do not use Rollkeep.")]
pub struct Migrate {
    /// The target store, which must be empty [default: registry.next]
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// A file whose `registry` keys describe the target
    #[arg(long, value_name = "FILE")]
    to_config: Option<PathBuf>,
    /// Only check that the target is empty, and that every client knows it and can connect to it
    #[arg(long)]
    dry_run: bool,
}

impl Migrate {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let (source, target) = (context.config()?, self.target());
        let store = match &target {
            Some(target) => Some(target.resolve()?),
            None => source.resolve()?.next().cloned(),
        };
        let unnamed = || CliError::usage("name the target with --to, --to-config or registry.next");
        if store.ok_or_else(unnamed)?.plugin().name() == "memory" {
            return Err(CliError::usage(
                "a memory store cannot be the target, because it exists only in this process",
            ));
        }
        let migration = match target {
            Some(target) => Migration::new(source, target),
            None => Migration::to_next(source),
        };
        let mut steps = if self.dry_run { migration.dry_run() } else { migration }.run();
        let mut signals = Signals::catch()?;
        let output = &mut context.output;
        while let Some(step) = signals.unless_signalled(steps.try_next()).await? {
            let printed =
                if output.is_json { output.json(&step).await } else { output.line(step).await };
            // The migration must go on even if the output can no longer be written.
            let _ = (printed, output.flush().await);
        }
        Ok(())
    }

    /// The target's configuration, or `None` if neither `--to` nor `--to-config` is given.
    fn target(&self) -> Option<Config> {
        let (url, file) = (self.to.as_deref(), self.to_config.as_deref());
        (url.is_some() || file.is_some()).then(|| other_store(url, file))
    }
}
