//! `rollkeep group`: lets a script be a member of a group, or follow its members.

mod check;
mod join;
mod listing;
mod ls;
mod membership;
mod trusted_list;
mod watch;

use clap::{Args, Subcommand};

use crate::{context::Context, error::CliResult};

#[derive(Args)]
pub struct Group {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Join a group until you stop rollkeep, or while a command runs
    Join(join::Join),
    /// List the members and their metadata
    Ls(ls::Ls),
    /// Print the members, or run a command, each time they change
    Watch(watch::Watch),
}

impl Group {
    pub async fn run(self, context: &mut Context) -> CliResult {
        match self.command {
            Command::Join(join) => join.run(context).await,
            Command::Ls(ls) => ls.run(context).await,
            Command::Watch(watch) => watch.run(context).await,
        }
    }
}
