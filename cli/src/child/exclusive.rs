//! Runs a command that must not go on without a lock, for `lock` and `once`.

use std::ffi::OsString;

use rollkeep::{Client, Fence, FencingToken};

use super::{Child, Holding};
use crate::{
    error::{CliError, CliResult},
    signals::Signals,
};

/// The variable that passes the fence to the command, for `put --fence`.
pub const FENCE_VARIABLE: &str = "ROLLKEEP_FENCE";
/// The variable that passes the fencing token to the command.
const TOKEN_VARIABLE: &str = "ROLLKEEP_FENCING_TOKEN";

/// A lock that this process holds.
pub struct Exclusive<'f, L> {
    /// What messages call the lock.
    pub subject: String,
    pub token: FencingToken,
    pub fence: &'f Fence,
    /// Completes when the lock is lost.
    pub lost: L,
}

impl<L: Future> Exclusive<'_, L> {
    /// Runs the command and returns its exit status. If the lock is lost first, it ends the command
    /// and fails.
    pub async fn run(
        self,
        command: &[OsString],
        mut variables: Vec<(&'static str, String)>,
        client: &Client,
        signals: &mut Signals,
    ) -> CliResult {
        let Self { subject, token, fence, lost } = self;
        variables.push((TOKEN_VARIABLE, token.to_string()));
        variables.push((FENCE_VARIABLE, fence.to_string()));
        let mut child = Child::start(command, variables, Holding::Lock, client.session().timeout)?;
        tokio::select! {
            biased;
            _ = lost => {
                child.end().await;
                Err(CliError::failed(format!("{subject} was lost, so the command was ended")))
            }
            result = child.wait(signals) => result,
        }
    }
}
