//! The whole command line: which commands exist, and which module runs each.

use std::iter::successors;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};

#[cfg(feature = "zookeeper")]
use crate::commands::copy;
use crate::{
    arguments::GlobalOptions,
    child,
    commands::{
        backends, bench, clients, completions, config, evict, export, get, group, import, lock,
        locks, ls, migrate, once, put, raise_revision, register, rm, schema, serve, top, unlock,
        verify, watch,
    },
    context::Context,
    error::CliResult,
};

const SUBCOMMAND_SETTINGS: &str = "later_settings";
const EXIT_STATUS: &str = "\
Exit status:
  0  the command succeeded
  1  the key does not exist, a condition was not met, or the lock was not acquired in time
  2  the arguments, the configuration or the input are wrong
  3  the store failed or cannot be reached, or the lock was lost";

/// Read, write, watch and lock the keys of a Rollkeep registry
#[derive(Parser)]
#[command(name = "rollkeep", version, after_help = EXIT_STATUS)]
pub struct Arguments {
    #[command(flatten)]
    pub global: GlobalOptions,
    #[command(subcommand)]
    pub command: Command,
}

impl Arguments {
    // `--set` may be given both before and after the command's name. For a global argument, clap
    // would keep only one of these two groups of values, so each command gets its own `--set`.
    // So does each command below a command, such as `group join`.
    pub fn definition() -> clap::Command {
        let set = Arg::new(SUBCOMMAND_SETTINGS)
            .long("set")
            .value_name("KEY=VALUE")
            .action(ArgAction::Append)
            .help(
                "Set a configuration key, as in namespace=prod. This wins over files and variables",
            )
            .help_heading("Options of every command");
        add_to_subcommands(Self::command(), &set)
    }

    /// Reads this process's command line, or exits with clap's message.
    pub fn read() -> Self {
        let matches = Self::definition().get_matches();
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let commands = successors(Some(&matches), |outer| Some(outer.subcommand()?.1)).skip(1);
        let later = commands.filter_map(|command| command.get_many::<String>(SUBCOMMAND_SETTINGS));
        arguments.global.settings.extend(later.flatten().cloned());
        arguments
    }
}

fn add_to_subcommands(command: clap::Command, argument: &Arg) -> clap::Command {
    command.mut_subcommands(|inner| add_to_subcommands(inner.arg(argument.clone()), argument))
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a key
    Put(put::Put),
    /// Print a key's value
    Get(get::Get),
    /// List the keys below a key
    Ls(ls::Ls),
    /// Delete a key
    Rm(rm::Rm),
    /// Print a line for each change to a key or to the keys below it
    Watch(watch::Watch),
    /// Create a key that exists until you stop rollkeep, or while a command runs
    Register(register::Register),
    /// Run a command while holding a lock
    Lock(lock::Lock),
    /// Run a command once in each period, even if many hosts start it
    Once(once::Once),
    /// Join a group, list its members, or run a command when they change
    Group(group::Group),
    /// List the connected clients
    Clients,
    /// List the holders and waiters of locks
    Locks(locks::Locks),
    /// Take a lock from its holder
    Unlock(unlock::Unlock),
    /// End a client's session, which removes its locks and ephemeral keys at once
    Evict(evict::Evict),
    /// Show clients, locks, keys and events, and keep the screen up to date
    Top(top::Top),
    /// Print the persistent keys and their values as JSON Lines
    Export(export::Export),
    /// Write the keys that `export` printed to the store
    Import(import::Import),
    /// Move the registry, and its running clients, to another store
    Migrate(migrate::Migrate),
    /// Run a gateway that serves ZooKeeper's clients and keeps their data in the store
    Serve(Box<serve::Serve>),
    /// Copy a ZooKeeper's persistent nodes into the store, for `serve`
    #[cfg(feature = "zookeeper")]
    #[command(name = "copy-from-zookeeper")]
    CopyFromZooKeeper(copy::CopyFromZooKeeper),
    /// Copy the nodes that `serve` keeps in the store to a ZooKeeper
    #[cfg(feature = "zookeeper")]
    #[command(name = "copy-to-zookeeper")]
    CopyToZooKeeper(copy::CopyToZooKeeper),
    /// Show the settings in effect and where each came from, without connecting
    Config,
    /// List the back ends in this build and what they support
    Backends,
    /// Print the SQL that creates the tables, without connecting
    Schema,
    /// Test that the store keeps Rollkeep's guarantees, in temporary namespaces
    Verify(verify::Verify),
    /// Measure the store's speed, in a temporary namespace
    Bench(bench::Bench),
    /// After restoring a backup, make new versions and fencing tokens higher than all earlier ones
    RaiseRevision(raise_revision::RaiseRevision),
    /// Print a completion script for a shell
    Completions(completions::Completions),
    #[command(name = child::SUPERVISOR, hide = true)]
    Supervisor(child::Supervisor),
    #[command(name = child::LAUNCHER, hide = true)]
    Launcher(child::Launcher),
}

impl Command {
    pub async fn run(self, context: &mut Context) -> CliResult {
        match self {
            Self::Put(put) => put.run(context).await,
            Self::Get(get) => get.run(context).await,
            Self::Ls(ls) => ls.run(context).await,
            Self::Rm(rm) => rm.run(context).await,
            Self::Watch(watch) => watch.run(context).await,
            Self::Register(register) => register.run(context).await,
            Self::Lock(lock) => lock.run(context).await,
            Self::Once(once) => once.run(context).await,
            Self::Group(group) => group.run(context).await,
            Self::Clients => clients::run(context).await,
            Self::Locks(locks) => locks.run(context).await,
            Self::Unlock(unlock) => unlock.run(context).await,
            Self::Evict(evict) => evict.run(context).await,
            Self::Top(top) => top.run(context).await,
            Self::Export(export) => export.run(context).await,
            Self::Import(import) => import.run(context).await,
            Self::Migrate(migrate) => migrate.run(context).await,
            Self::Serve(serve) => serve.run(context).await,
            #[cfg(feature = "zookeeper")]
            Self::CopyFromZooKeeper(copy) => copy.run(context).await,
            #[cfg(feature = "zookeeper")]
            Self::CopyToZooKeeper(copy) => copy.run(context).await,
            Self::RaiseRevision(raise) => raise.run(context).await,
            Self::Config => config::run(context).await,
            Self::Backends => backends::run(context).await,
            Self::Schema => schema::run(context).await,
            Self::Verify(verify) => verify.run(context).await,
            Self::Bench(bench) => bench.run(context).await,
            Self::Completions(completions) => {
                completions.run(context, Arguments::definition()).await
            }
            Self::Supervisor(supervisor) => supervisor.run().await,
            Self::Launcher(launcher) => launcher.run(),
        }
    }
}
