//! The `rollkeep` command, as a library.
//!
//! To get the command with a back end of your own, link that back end's crate
//! (`use my_backend as _;`) in a binary whose `main` is this:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     rollkeep_cli::main()
//! }
//! ```

mod arguments;
mod child;
mod client_list;
mod command_line;
mod commands;
mod context;
mod durations;
mod error;
mod escape;
mod lock_table;
mod output;
mod signals;

use std::{io::IsTerminal, num::NonZeroUsize, process::ExitCode, thread};

use tokio::runtime::Builder;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{
    command_line::{Arguments, Command},
    context::Context,
    error::{CliError, CliResult},
};

/// Runs the command line of this process, and returns its exit status.
///
/// Call it first in `main`, outside any async runtime: a command such as `lock` starts the same
/// program again, as the supervisor of the user's command.
pub fn main() -> ExitCode {
    run(Arguments::read()).map_or_else(CliError::report, |()| ExitCode::SUCCESS)
}

fn run(arguments: Arguments) -> CliResult {
    // `verify` causes warnings on purpose, and in `top` a warning would write over the screen.
    let is_quiet = matches!(arguments.command, Command::Verify(_) | Command::Top(_));
    // A server logs what happens without being asked, and may use every core.
    let is_server = matches!(arguments.command, Command::Serve(_));
    log_to_stderr(arguments.global.verbose.saturating_add(is_server.into()), is_quiet);
    let cores = is_server.then(thread::available_parallelism).and_then(Result::ok);
    let is_internal = matches!(arguments.command, Command::Supervisor(_) | Command::Launcher(_));
    let mut builder =
        if is_internal { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    // The worker threads keep sending heartbeats while a command formats a long listing.
    let runtime = builder
        .worker_threads(cores.map_or(0, NonZeroUsize::get).max(2))
        .enable_all()
        .build()
        .map_err(|cause| CliError::failed(format!("cannot start a thread: {cause}")))?;
    let result = runtime.block_on(async {
        let mut context = Context::new(arguments.global);
        let result = arguments.command.run(&mut context).await;
        context.finish(result).await
    });
    // A write to a full pipe must not delay the exit.
    runtime.shutdown_background();
    result
}

/// Shows only Rollkeep's own log lines, because a driver's lines may contain a password.
fn log_to_stderr(verbosity: u8, is_quiet: bool) {
    let level = match verbosity {
        0 if is_quiet => LevelFilter::OFF,
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    let ours = Targets::new().with_target("rollkeep", level);
    // A program that links this library may have installed its own subscriber.
    let _ = tracing_subscriber::registry().with(lines).with(ours).try_init();
}
