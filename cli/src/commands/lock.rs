//! `rollkeep lock`: runs a command while it holds a lock.

use std::{ffi::OsString, time::Duration};

use clap::Args;
use rollkeep::Key;

use crate::{
    arguments::parse_duration,
    child::Exclusive,
    context::Context,
    durations::human,
    error::{CliError, CliResult},
};

#[derive(Args)]
pub struct Lock {
    /// The lock's key, such as /locks/backup
    key: String,
    /// How long to wait for the lock, such as 30s. With 0, do not wait [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Exit with this status if the lock is not acquired in time, as with flock -E [default: 1]
    #[arg(short = 'E', long, alias = "conflict-exit-code", value_name = "N")]
    busy_status: Option<u8>,
    /// The command to run. It gets ROLLKEEP_FENCING_TOKEN, and rollkeep exits with its status
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Lock {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        let variables = vec![context.variable_for_children()?];
        let (client, mut signals) = context.connect().await?;
        let lock = client.lock(&key);
        let acquire = async {
            match self.timeout {
                None => lock.acquire().await.map(Some),
                Some(Duration::ZERO) => lock.try_acquire().await,
                Some(timeout) => lock.acquire_timeout(timeout).await,
            }
        };
        let guard = signals.unless_signalled(acquire).await?.ok_or_else(|| {
            let waited = human(self.timeout.unwrap_or_default());
            let message = format!("the lock {key} was not acquired within {waited}");
            match self.busy_status {
                Some(status) => CliError::Message(status, message),
                None => CliError::answer_is_no(message),
            }
        })?;
        tracing::info!(%key, token = %guard.token(), "holding the lock");

        let exclusive = Exclusive {
            subject: format!("the lock {key}"),
            token: guard.token(),
            fence: guard.fence(),
            lost: guard.lost(),
        };
        // The lock is released when `Context::finish` closes the session.
        exclusive.run(&self.command, variables, &client, &mut signals).await
    }
}
