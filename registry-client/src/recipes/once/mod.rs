//! Runs a job once in each period, such as once a day, although many processes try to run it.
//!
//! Every process calls [`Once::try_start`]. One of them gets a [`Run`], does the work, and
//! completes the run. The others are told that the job is running or done.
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
//!
//! Rollkeep does not call `try_start` for you. Call it several times in each period, so that
//! another process runs the job if the first one crashes.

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

/// A job that runs once in each period. [`Client::once`] creates it, without contacting the store.
///
/// See the [module's documentation](self) for an example.
#[derive(Debug, Clone)]
#[must_use = "a job does nothing until it is started"]
pub struct Once {
    client: Client,
    schedule: Result<Schedule>,
}

impl Client {
    /// Returns a handle for the job with this key. `every` is the length of the job's periods.
    ///
    /// Periods are counted from the Unix epoch, so a period of one day starts at midnight UTC. The
    /// length must be a whole number of milliseconds.
    ///
    /// All callers should give the same length. If one caller gives an hour and another gives a
    /// day, the job runs once an hour and also once a day.
    ///
    /// If the key or the length is invalid, the methods of the handle return the error.
    pub fn once(&self, key: impl IntoKey, every: Duration) -> Once {
        Once { client: self.clone(), schedule: Schedule::new(key, every) }
    }
}

impl Once {
    /// Returns the period that contains `time`.
    ///
    /// Fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if the time is before 1970.
    pub fn period_at(&self, time: SystemTime) -> Result<Period> {
        let period = self.schedule.clone().and_then(|it| Period::containing(time, it.length));
        self.client.context("once", None, period)
    }

    /// Starts the job for the current period, unless that period is done or another caller is
    /// running it. This host's clock decides which period is the current one.
    ///
    /// The call does not wait for a running job to finish. But if another caller is just about to
    /// start the job, the call waits to see whether it really does. If that caller crashes at this
    /// moment, the wait lasts until its session expires.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the next caller can start the period. If you keep the
    /// future and stop polling it, it may still start a run. Nobody else can then run the period
    /// until you drop the future.
    pub async fn try_start(&self) -> Result<Start> {
        self.try_start_at(SystemTime::now()).await
    }

    /// Like [`try_start`](Self::try_start), but for the period that contains `time`. Use it to run
    /// a period that was missed, or in tests.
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
