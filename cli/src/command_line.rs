//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use rollkeep::api::parse_duration;

use crate::{
    child,
    commands::{bench, export, lock, ls, migrate, put, register, top, verify, watch},
    lock_table,
};

const LATER_SETTINGS: &str = "later_settings";
const EXIT_STATUS: &str = "\
Exit status:
  0  done
  1  the answer is no: an absent key, a failed condition, a lock not acquired in time
  2  wrong usage, configuration or input
  3  the store failed, or the lock was lost";

/// Read, watch and lock a Rollkeep registry
#[derive(Parser)]
#[command(name = "rollkeep", version, after_help = EXIT_STATUS)]
pub struct Arguments {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

impl Arguments {
    /// The grammar. `--set` is not a global argument but one of each command, since clap keeps only
    /// one level's values of a global one.
    pub fn grammar() -> clap::Command {
        let set = Arg::new(LATER_SETTINGS)
            .long("set")
            .value_name("KEY=VALUE")
            .action(ArgAction::Append)
            .help("A setting that wins over all others, such as namespace=prod")
            .help_heading("Options of every command");
        Self::command().mut_subcommands(|command| command.arg(set.clone()))
    }

    /// Reads this process's command line, or exits with clap's message.
    pub fn read() -> Self {
        let matches = Self::grammar().get_matches();
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let later = matches
            .subcommand()
            .and_then(|(_, command)| command.get_many::<String>(LATER_SETTINGS));
        arguments.global.settings.extend(later.into_iter().flatten().cloned());
        arguments
    }
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The store, such as sqlite:registry.db or postgres://user@host/database [default: REGISTRY_URL]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// A YAML, TOML, JSON or .properties file with keys below `registry`
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A setting that wins over all others, such as namespace=prod
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Print JSON, or JSON Lines for a stream
    #[arg(long, global = true)]
    pub json: bool,
    /// Log what happens; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a key
    Put(put::Put),
    /// Print a key's value
    Get(put::Get),
    /// List what is below a key
    Ls(ls::Ls),
    /// Delete a key
    Rm(put::Rm),
    /// Print a line for each change to a key and all below it
    Watch(watch::Watch),
    /// Keep an ephemeral key until stopped, or while a command runs
    Register(register::Register),
    /// Run a command under a lock
    Lock(lock::Lock),
    /// List the connected clients
    Clients,
    /// List the holders and waiters of locks
    Locks(lock_table::Locks),
    /// Take a lock from its holder
    Unlock(lock_table::Unlock),
    /// Show clients, locks, keys and events, live
    Top(top::Top),
    /// Print the persistent entries as JSON Lines
    Export(export::Export),
    /// Write the entries of an export
    Import(export::Import),
    /// Move the registry, and its running clients, to another store
    Migrate(migrate::Migrate),
    /// Show the settings in effect and where each came from, without connecting
    Config,
    /// List the linked back ends and their capabilities
    Backends,
    /// Print the SQL that sets the store up, without connecting
    Schema,
    /// Run the conformance suite against the store, in scratch namespaces
    Verify(verify::Verify),
    /// Measure the store, in a scratch namespace
    Bench(bench::Bench),
    /// After a restore, lift versions and fencing tokens above those already handed out
    RaiseRevision {
        /// The highest version or token that may have been handed out
        #[arg(value_name = "N")]
        revision: u64,
    },
    /// Print a completion script
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
    #[command(name = child::KEEPER, hide = true)]
    Keeper(child::Keeper),
    #[command(name = child::LAUNCHER, hide = true)]
    Launcher(child::Launcher),
}

/// A bare number is milliseconds in a configuration and seconds to `flock`, so here it is refused.
pub fn duration(text: &str) -> Result<Duration, String> {
    if let Ok(number @ 1..) = text.parse::<u64>() {
        return Err(format!("give a unit, as in {number}s or {number}ms"));
    }
    let expected = "expected a duration such as 500ms, 30s or 2m, of at most a year";
    parse_duration(text).ok_or_else(|| expected.to_owned())
}
