use std::{
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, parent_id},
    process::Command,
};

use clap::Args;

use crate::error::{Failure, Outcome};

/// A shell's statuses for a command that it cannot run.
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Becomes the command, having asked Linux to kill it should the keeper be killed too. Doing that
/// between `fork` and `exec` would take unsafe code.
#[derive(Args)]
pub struct Launcher {
    keeper: u32,
    program: OsString,
    arguments: Vec<OsString>,
}

impl Launcher {
    pub fn run(self) -> Outcome {
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
            .map_err(|cause| super::cannot_start(cause.into()))?;
        if parent_id() != self.keeper {
            return Err(Failure::Status(NOT_RUNNABLE));
        }
        super::mask::unblock_uncaught();
        let cause = Command::new(&self.program).args(&self.arguments).exec();
        let status = if cause.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE };
        Err(Failure::Said(status, format!("cannot run {}: {cause}", self.program.display())))
    }
}
