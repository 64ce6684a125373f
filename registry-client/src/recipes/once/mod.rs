//! A job that many processes are asked to run, and that one of them runs in each period.
//!
//! ```
//! use std::time::Duration;
//!
//! use rollkeep::{Transaction, once::Start};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
//! # let client = rollkeep::Client::connect("memory:").await?;
//! let daily = client.once("/jobs/report", Duration::from_secs(24 * 60 * 60));
//! if let Start::Run(run) = daily.try_start().await? {
//!     let report = format!("/reports/{}", run.period().number());
//!     run.complete_with(Transaction::new().put(report, "all is well")).await?;
//! }
//! # Ok(()) }
//! ```

mod period;
mod record;
mod run;
mod schedule;
mod start;

use std::time::{Duration, SystemTime};

use rollkeep_api::{IntoKey, Result};

pub use self::{period::Period, run::Run, start::Start};
use self::{schedule::Schedule, start::Starter};
use crate::Client;

/// A handle for running a job once in each period. Creating it does not contact the store.
#[derive(Debug, Clone)]
#[must_use = "a job does nothing until it is started"]
pub struct Once {
    client: Client,
    schedule: Result<Schedule>,
}

impl Client {
    /// The job with this key, which runs once in each period of the length `every`.
    ///
    /// Periods count from the Unix epoch, so a day starts at midnight UTC. The length is a whole
    /// number of milliseconds. Each length is a schedule of its own: callers that give different
    /// lengths for one key do not affect each other. A wrong key or length is reported when the job
    /// is used.
    pub fn once(&self, key: impl IntoKey, every: Duration) -> Once {
        Once { client: self.clone(), schedule: Schedule::new(key, every) }
    }
}

impl Once {
    /// The period that contains a time. Fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) for a
    /// time before 1970.
    pub fn period_at(&self, time: SystemTime) -> Result<Period> {
        let period = self.schedule.clone().and_then(|it| Period::containing(time, it.length));
        self.client.context("once", None, period)
    }

    /// Starts the job for the current period by this host's clock, unless that period is done or
    /// another caller is running it.
    ///
    /// It does not wait for a runner. It does wait for another caller that is about to start, to
    /// see whether that one really does. If that caller has crashed, the wait lasts until its
    /// session expires.
    ///
    /// # Cancel safety
    ///
    /// A call that is dropped or fails leaves the period to the next attempt. A call that is kept
    /// without being polled may have started a run, which lasts until the call is dropped.
    pub async fn try_start(&self) -> Result<Start> {
        self.try_start_at(SystemTime::now()).await
    }

    /// Like [`try_start`](Self::try_start), for the period that contains `time`. Use it to catch up
    /// on a period that was missed, and in tests.
    ///
    /// # Cancel safety
    ///
    /// The same as for [`try_start`](Self::try_start).
    pub async fn try_start_at(&self, time: SystemTime) -> Result<Start> {
        let period = self.period_at(time)?;
        let (client, schedule) = (self.client.clone(), self.schedule.clone()?);
        let key = schedule.job.clone();
        let start = async {
            self.client.check_writable()?;
            self.client.in_task(Starter { client, schedule, period }.start()).await
        };
        self.client.observe("once", Some(&key), start).await
    }
}
