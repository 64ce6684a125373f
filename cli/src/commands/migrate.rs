//! `migrate`.

use std::path::PathBuf;

use clap::Args;
use futures::TryStreamExt;
use rollkeep::{Config, migration::Migration};

use crate::{
    context::Context,
    error::{Failure, Outcome},
    signals::Signals,
};

#[derive(Args)]
#[command(after_help = "Every Rollkeep client must name the target in registry.next first. \
                        Clients that are not Rollkeep must be stopped first.")]
pub struct Migrate {
    /// The target store, which must be empty [default: registry.next]
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// A file whose `registry` keys describe the target
    #[arg(long, value_name = "FILE")]
    to_config: Option<PathBuf>,
    /// Only check that the target is empty, and that every client knows and reaches it
    #[arg(long)]
    dry_run: bool,
}

impl Migrate {
    pub async fn run(self, context: &mut Context) -> Outcome {
        let (source, target) = (context.config()?, self.target());
        let store = match &target {
            Some(target) => Some(target.resolve()?),
            None => source.resolve()?.next().cloned(),
        };
        let unnamed = || Failure::usage("name the target with --to, --to-config or registry.next");
        if store.ok_or_else(unnamed)?.plugin().name() == "memory" {
            return Err(Failure::usage(
                "a memory store ends with this command, so it cannot be a target",
            ));
        }
        let migration = match target {
            Some(target) => Migration::new(source, target),
            None => Migration::to_next(source),
        };
        let mut steps = if self.dry_run { migration.dry_run() } else { migration }.run();
        let mut signals = Signals::catch()?;
        let output = &mut context.output;
        while let Some(step) = signals.unless_stopped(steps.try_next()).await? {
            let printed =
                if output.is_json { output.json(&step).await } else { output.line(step).await };
            // A reader that has gone is no reason to stop in the middle of a move.
            let _ = (printed, output.flush().await);
        }
        Ok(())
    }

    /// What the options say of the target, if anything.
    fn target(&self) -> Option<Config> {
        // The registry's own variables describe the source; the others fill a file's placeholders.
        let is_for_source =
            |name: &str| name.starts_with("REGISTRY_") && !name.starts_with("REGISTRY_NEXT_");
        let variables = std::env::vars_os()
            .filter(|(name, _)| !is_for_source(&name.to_string_lossy().to_uppercase()));
        let target = self.to_config.iter().fold(Config::new().environment(variables), Config::file);
        let target = self.to.iter().fold(target, Config::url);
        (self.to.is_some() || self.to_config.is_some()).then_some(target)
    }
}
