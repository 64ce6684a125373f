//! The process that replaces itself with the user's command.

use std::{
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, parent_id},
    process::Command,
};

use clap::Args;

use crate::error::{CliError, CliResult};

/// A shell's statuses for a command that it cannot run.
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Asks Linux to kill this process if the supervisor dies, and then executes the command. It is a
/// separate step because making that request between `fork` and `exec` would need unsafe code.
#[derive(Args)]
pub struct Launcher {
    supervisor: u32,
    program: OsString,
    arguments: Vec<OsString>,
}

impl Launcher {
    pub fn run(self) -> CliResult {
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
            .map_err(|cause| super::cannot_start(cause.into()))?;
        if parent_id() != self.supervisor {
            return Err(CliError::Status(NOT_RUNNABLE));
        }
        super::mask::unblock_uncaught();
        let cause = Command::new(&self.program).args(&self.arguments).exec();
        let status = if cause.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE };
        Err(CliError::Message(status, format!("cannot run {}: {cause}", self.program.display())))
    }
}
