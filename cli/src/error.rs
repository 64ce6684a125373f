//! Why a command ends early, and the exit status for each reason.

use std::{fmt::Display, io::Write, process::ExitCode};

use rollkeep::{Error, ErrorKind};

use crate::escape::escape_controls;

const ANSWER_IS_NO: u8 = 1;
const USAGE: u8 = 2;
const FAILED: u8 = 3;

pub type CliResult<T = ()> = Result<T, CliError>;

#[derive(Debug)]
pub enum CliError {
    /// Ends with this status and this message.
    Message(u8, String),
    /// Ends with this status and no message, for example to pass on a child's status.
    Status(u8),
    /// This signal asked the command to stop.
    Signalled(i32),
    /// Nobody reads the output any more.
    PipeClosed,
}

impl CliError {
    /// The command worked, but the key is absent, a condition failed or the lock was not acquired.
    pub fn answer_is_no(message: impl Display) -> Self {
        Self::Message(ANSWER_IS_NO, message.to_string())
    }

    /// Wrong usage, configuration or input.
    pub fn usage(message: impl Display) -> Self {
        Self::Message(USAGE, message.to_string())
    }

    /// The store or the system failed, or the lock was lost.
    pub fn failed(message: impl Display) -> Self {
        Self::Message(FAILED, message.to_string())
    }

    /// Prints the message, if there is one, and returns the exit status.
    pub fn report(self) -> ExitCode {
        ExitCode::from(match self {
            Self::Message(status, message) => {
                print_message(message);
                status
            }
            Self::Status(status) => status,
            Self::Signalled(signal) => status_for_signal(signal),
            Self::PipeClosed => 0,
        })
    }
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::ConditionFailed => Self::answer_is_no(error),
            ErrorKind::InvalidInput
            | ErrorKind::Config
            | ErrorKind::Denied
            | ErrorKind::Moved
            | ErrorKind::TreeRule
            | ErrorKind::Unsupported => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}

/// The exit status that a shell reports for a process that was ended by this signal.
pub fn status_for_signal(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

/// Prints to standard error. A message may quote a server or a file, so all control characters
/// except line breaks are escaped.
pub fn print_message(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<String> = message.lines().map(escape_controls).collect();
    // There is nowhere left to report that this failed.
    let _ = writeln!(std::io::stderr(), "rollkeep: {}", lines.join("\n"));
}

/// Turns Ctrl-C or SIGTERM into success, for a command that runs until it is stopped.
pub fn ok_if_signalled(result: CliResult) -> CliResult {
    match result {
        Err(CliError::Signalled(_)) => Ok(()),
        other => other,
    }
}
