//! The health check of `group join`.

use std::{convert::Infallible, time::Duration};

use tokio::time::MissedTickBehavior;

use crate::{child::Script, durations::human, error::print_message};

pub struct Check {
    pub script: Script,
    /// The time from the start of one run to the start of the next.
    pub interval: Duration,
    /// A run that takes longer has failed.
    pub timeout: Duration,
}

impl Check {
    /// Runs the check again and again. Calls `report` with its first result, and with each result
    /// that differs from the one before.
    pub async fn repeat(&mut self, report: impl Fn(bool)) -> Infallible {
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut passed_before = None;
        loop {
            ticks.tick().await;
            let failure = match tokio::time::timeout(self.timeout, self.script.run(&[])).await {
                Ok(result) => result.err().map(|failure| failure.to_string()),
                Err(_) => Some(format!("did not finish within {}", human(self.timeout))),
            };
            let passes = failure.is_none();
            if passed_before != Some(passes) {
                report(passes);
                match failure {
                    Some(failure) => print_message(format_args!(
                        "the check {failure}, so this process is not a member until it passes"
                    )),
                    None if passed_before.is_some() => print_message("the check passes now"),
                    None => {}
                }
            }
            passed_before = Some(passes);
            // Ending a check that hangs may take a while, so the result is reported first.
            self.script.end().await;
        }
    }
}
