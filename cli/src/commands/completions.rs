//! `rollkeep completions`: prints a completion script for a shell.

use clap::Args;

use crate::{context::Context, error::CliResult};

#[derive(Args)]
pub struct Completions {
    /// The shell that will use the script
    shell: clap_complete::Shell,
}

impl Completions {
    /// `definition` describes the whole command line.
    pub async fn run(self, context: &mut Context, definition: clap::Command) -> CliResult {
        // clap's generators also offer hidden commands, so they get a copy without those.
        let mut visible = clap::Command::new("rollkeep")
            .version(env!("CARGO_PKG_VERSION"))
            .args(definition.get_arguments())
            .subcommands(definition.get_subcommands().filter(|command| !command.is_hide_set()));
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut visible, "rollkeep", &mut script);
        context.output.bytes(&script).await
    }
}
