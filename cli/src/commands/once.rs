//! `rollkeep once`: runs a command once in each period, however many processes are asked to.

use std::{
    ffi::OsString,
    time::{Duration, SystemTime},
};

use clap::Args;
use rollkeep::{Key, once::Start};

use crate::{
    arguments::parse_positive_duration,
    child::Exclusive,
    context::Context,
    error::{CliError, CliResult},
};

/// The variable that passes the period's number to the command.
const PERIOD_VARIABLE: &str = "ROLLKEEP_PERIOD";

#[derive(Args)]
#[command(
    after_help = "The exit status is 0 if the period is already done, or if another process \
                        is running the command. Otherwise it is the command's own status."
)]
pub struct Once {
    /// The job's key, such as /jobs/report
    key: String,
    /// The length of a period, such as 1h or 1d. The first period starts at 1970-01-01 00:00 UTC
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    every: Duration,
    /// The command to run. The period counts as done when the command exits with 0
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Once {
    pub async fn run(self, context: &mut Context) -> CliResult {
        // A slow connection must not move the job into the next period.
        let started = SystemTime::now();
        let key = Key::parse(&self.key)?;
        let inherited = context.variable_for_children()?;
        let (client, mut signals) = context.connect().await?;
        let once = client.once(&key, self.every);
        let run = match signals.unless_signalled(once.try_start_at(started)).await? {
            Start::Run(run) => run,
            Start::Done => {
                tracing::info!(%key, "the period is already done");
                return Ok(());
            }
            Start::Running => {
                tracing::info!(%key, "another process is running the period");
                return Ok(());
            }
        };
        let period = run.period().number();
        tracing::info!(%key, period, token = %run.token(), "running the period");

        let exclusive = Exclusive {
            subject: format!("the lock of the job {key}"),
            token: run.token(),
            fence: run.fence(),
            lost: run.lost(),
        };
        let variables = vec![inherited, (PERIOD_VARIABLE, period.to_string())];
        // After a failure, the period is left for the next attempt when the session is closed.
        exclusive.run(&self.command, variables, &client, &mut signals).await?;

        let complete = async {
            run.complete().await.map(drop).map_err(|cause| {
                CliError::failed(format!(
                    "the command succeeded, but it may run again, because the store has not \
                     confirmed that the period is done: {cause}"
                ))
            })
        };
        signals.unless_signalled_twice(complete).await.1
    }
}
