//! Decides which caller runs a period.

use std::time::Duration;

use rollkeep_api::{ErrorKind, Result};

use super::{period::Period, run::Run, schedule::Schedule};
use crate::{Client, Lock, LockGuard, Transaction};

/// How long a caller waits at first, if another caller holds the lock and has not started the job.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The result of [`Once::try_start`](super::Once::try_start).
///
/// Later releases will not add a variant, so a `match` needs no wildcard arm.
#[derive(Debug)]
#[must_use = "if a run is dropped before it is completed, the job runs again"]
pub enum Start {
    /// This caller must run the job, and then complete the [`Run`].
    Run(Run),
    /// The job has already been completed for this period.
    Done,
    /// Another caller has the [`Run`] for this period. If that caller has crashed, this stays the
    /// answer until its session expires.
    Running,
}

/// One call of `try_start`.
///
/// Each period has a lock of its own. A ticket in its queue does not show that the job is running,
/// because its owner may only be checking, and may leave again. So a ticket's value is empty until
/// its holder has decided to run the job.
pub(super) struct Starter {
    pub(super) client: Client,
    pub(super) schedule: Schedule,
    pub(super) period: Period,
}

impl Starter {
    pub(super) async fn start(self) -> Result<Start> {
        let lock = self.client.lock(self.schedule.lock(self.period.number())?).with_value("");
        let (mut wait, mut has_runner) = (Duration::ZERO, false);
        while !self.is_done().await? {
            if has_runner {
                return Ok(Start::Running);
            }
            match Box::pin(lock.acquire_timeout(wait)).await? {
                Some(_guard) if self.is_done().await? => break,
                Some(guard) if self.mark_as_running(&guard).await? => {
                    let Self { client, schedule, period } = self;
                    return Ok(Start::Run(Run::new(client, schedule, period, guard)));
                }
                Some(_) => {}
                None => has_runner = is_marked_as_running(&lock).await?,
            }
            wait = (wait * 2).clamp(FIRST_WAIT, LONGEST_WAIT);
        }
        Ok(Start::Done)
    }

    async fn is_done(&self) -> Result<bool> {
        Ok(self.schedule.read(&self.client).await?.is_done(self.period.number()))
    }

    /// Returns false if the lock was lost.
    async fn mark_as_running(&self, guard: &LockGuard) -> Result<bool> {
        let value = format!("running on {}", self.client.name());
        let mark = Transaction::new().fenced(guard.fence()).put(guard.ticket(), value);
        mark.check()?;
        match self.client.commit_repeatable(&mark).await {
            Err(error) if error.kind() == ErrorKind::Lost => Ok(false),
            marked => marked.map(|()| guard.is_held()),
        }
    }
}

async fn is_marked_as_running(lock: &Lock) -> Result<bool> {
    Ok(lock.queue().await?.first().is_some_and(|holder| !holder.value.is_empty()))
}
