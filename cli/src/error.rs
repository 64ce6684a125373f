//! Why a command ends early, and the exit status that says so.

use std::{fmt::Display, io::Write, process::ExitCode};

use rollkeep::{Error, ErrorKind};

use crate::escape::harmless;

const NO: u8 = 1;
const USAGE: u8 = 2;
const BROKEN: u8 = 3;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// Ends with this status and this message.
    Said(u8, String),
    /// Ends with this status and no message, as after a child that has spoken for itself.
    Status(u8),
    /// This signal asked the command to stop.
    Stopped(i32),
    /// Nobody reads the output any more.
    PipeClosed,
}

impl Failure {
    /// The answer is no.
    pub fn no(message: impl Display) -> Self {
        Self::Said(NO, message.to_string())
    }

    /// Wrong usage, configuration or input.
    pub fn usage(message: impl Display) -> Self {
        Self::Said(USAGE, message.to_string())
    }

    /// The store or the system failed, or the lock was lost.
    pub fn broken(message: impl Display) -> Self {
        Self::Said(BROKEN, message.to_string())
    }

    pub fn report(self) -> ExitCode {
        ExitCode::from(match self {
            Self::Said(status, message) => {
                say(message);
                status
            }
            Self::Status(status) => status,
            Self::Stopped(signal) => status_after(signal),
            Self::PipeClosed => 0,
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::ConditionFailed => Self::no(error),
            ErrorKind::InvalidInput
            | ErrorKind::Config
            | ErrorKind::Denied
            | ErrorKind::Moved
            | ErrorKind::TreeRule => Self::usage(error),
            _ => Self::broken(error),
        }
    }
}

/// The status that a shell gives a process that this signal ended.
pub fn status_after(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

/// Prints to standard error. A message may quote a server or a file, so only its line breaks are
/// left to act on the terminal.
pub fn say(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<String> = message.lines().map(harmless).collect();
    // There is nowhere left to report that this failed.
    let _ = writeln!(std::io::stderr(), "rollkeep: {}", lines.join("\n"));
}

/// For a command that runs until it is stopped: being stopped is its success.
pub fn done_if_stopped(outcome: Outcome) -> Outcome {
    match outcome {
        Err(Failure::Stopped(_)) => Ok(()),
        other => other,
    }
}
