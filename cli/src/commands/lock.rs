//! `rollkeep lock`: runs a command while it holds a lock.

use std::{ffi::OsString, time::Duration};

use clap::Args;
use rollkeep::Key;

use crate::{
    arguments::parse_duration,
    child::{Child, FENCE_VARIABLE, Holding, TOKEN_VARIABLE},
    context::Context,
    error::{CliError, CliResult},
};

#[derive(Args)]
pub struct Lock {
    /// A path such as /locks/backup
    key: String,
    /// Give up after this long, such as 500ms or 30s; 0 does not wait [default: wait for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The command, which gets ROLLKEEP_FENCING_TOKEN and whose exit status is passed on
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Lock {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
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
            let waited = self.timeout.unwrap_or_default().as_millis();
            CliError::answer_is_no(format!("the lock {key} was not acquired within {waited}ms"))
        })?;
        tracing::info!(%key, token = %guard.token(), "holding the lock");

        let variables = [
            (TOKEN_VARIABLE, guard.token().to_string()),
            (FENCE_VARIABLE, guard.fence().to_string()),
        ];
        let mut child =
            Child::start(&self.command, variables, Holding::Lock, client.session().timeout)?;
        // The lock is released when `Context::finish` closes the session.
        tokio::select! {
            biased;
            _ = guard.lost() => {
                child.end().await;
                Err(CliError::failed(format!("the lock {key} was lost, so the command was ended")))
            }
            result = child.wait(&mut signals) => result,
        }
    }
}
