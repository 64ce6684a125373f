//! The right to run one period, and its completion.

use std::{fmt, time::SystemTime};

use rollkeep_api::{ErrorKind, FencingToken, Result};

use super::{period::Period, record::Record, schedule::Schedule};
use crate::{Client, Fence, LockGuard, Transaction, recipes::retry::retry_while};

/// The right to run a job for one period. Only one caller has it at a time.
///
/// Do the job's work, and then call [`complete`](Self::complete) or
/// [`complete_with`](Self::complete_with). If the run is dropped or [lost](Self::lost) before that,
/// the next call of [`try_start`](super::Once::try_start) runs the job again. So the work may be
/// done more than once, but the writes that you pass to `complete_with` are applied exactly once.
///
/// A run may last longer than its period. The run of the next period does not wait for it.
#[must_use = "if a run is dropped before it is completed, the job runs again"]
pub struct Run {
    client: Client,
    // Boxed to keep `Start` small.
    schedule: Box<Schedule>,
    period: Period,
    guard: LockGuard,
}

impl Run {
    pub(super) fn new(
        client: Client,
        schedule: Schedule,
        period: Period,
        guard: LockGuard,
    ) -> Self {
        Self { client, schedule: schedule.into(), period, guard }
    }

    /// The period to run the job for.
    pub fn period(&self) -> Period {
        self.period
    }

    /// The fencing token: a number that is higher than that of every earlier run of this period.
    pub fn token(&self) -> FencingToken {
        self.guard.token()
    }

    /// Returns the run's fence. A transaction that is [fenced](Transaction::fenced) with it fails
    /// once the run is lost.
    pub fn fence(&self) -> &Fence {
        self.guard.fence()
    }

    /// Whether this caller still has the run. It works like [`LockGuard::is_held`].
    pub fn is_held(&self) -> bool {
        self.guard.is_held()
    }

    /// Waits until the run is lost, completed or released. It works like [`LockGuard::lost`].
    ///
    /// # Cancel safety
    ///
    /// The future only waits, so it can be dropped at any time.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        self.guard.lost()
    }

    /// Records that the period is done. It is the same as [`complete_with`](Self::complete_with)
    /// with an empty transaction.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the period may or may not be recorded as done.
    pub async fn complete(self) -> Result<()> {
        self.complete_with(Transaction::new()).await
    }

    /// Records that the period is done, and commits `writes` in the same transaction. The store
    /// refuses that transaction if the run is lost.
    ///
    /// If the store cannot be reached, the call keeps trying for as long as the run is held. If the
    /// store's reply does not arrive, the call reads from the store whether the transaction was
    /// applied.
    ///
    /// It fails as [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) only if it cannot find that out.
    /// After any other error, such as [`Lost`](ErrorKind::Lost), nothing was applied. After every
    /// error it is safe to call [`try_start`](super::Once::try_start) again.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, either the period is done and `writes` are applied, or neither has
    /// happened.
    pub async fn complete_with(self, writes: Transaction) -> Result<()> {
        let (client, job) = (self.client.clone(), self.schedule.job.clone());
        // The run is dropped here and not in the task. Otherwise a caller that also waits for
        // `lost()` could see that first, and take a completed run for a lost one.
        let completed =
            client.write_in_task(async move { self.commit(writes).await.map(|()| self) });
        client.observe("complete", Some(&job), completed).await.map(drop)
    }

    /// Gives the run up without completing it. When the call returns, another caller can start the
    /// period.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the client gives the run up in the background.
    pub async fn release(self) -> Result<()> {
        self.guard.release().await
    }

    async fn commit(&self, writes: Transaction) -> Result<()> {
        let read = || self.schedule.read(&self.client);
        let mut record = self.while_held(read).await?;
        loop {
            let completion = self.completion(&record, writes.clone());
            let send = || self.client.commit_as("complete", completion.clone());
            let Err(error) = self.while_held(send).await else { return Ok(()) };
            record = match error.kind() {
                // Either another period was completed meanwhile, or a condition of `writes` failed.
                ErrorKind::ConditionFailed => match self.while_held(read).await? {
                    newer if newer.version != record.version => newer,
                    _ => return Err(error),
                },
                ErrorKind::OutcomeUnknown => match self.while_held(|| self.read_back()).await {
                    Ok(newer) if newer.has_completion_by(self.token()) => return Ok(()),
                    Ok(newer) if newer.version == record.version => newer,
                    Ok(newer) if !newer.is_done(self.period.number()) => newer,
                    _ => return Err(error),
                },
                _ => return Err(error),
            };
        }
    }

    /// The transaction that adds this period to the record, if the record has not changed.
    fn completion(&self, record: &Record, writes: Transaction) -> Transaction {
        let key = &self.schedule.done;
        let now = Period::containing(SystemTime::now(), self.schedule.length);
        let mut completed = record.clone();
        completed.add(self.period.number(), now.map_or(0, Period::number), self.token());
        let completion = writes.fenced(self.fence()).put_json(key, &completed);
        match record.version {
            Some(version) => completion.if_version(key, version),
            None => completion.if_absent(key),
        }
    }

    /// Reads the record after making sure that a completion without a reply can no longer be
    /// applied.
    async fn read_back(&self) -> Result<Record> {
        // Once a commit has been answered, the store applies no earlier write of this client. That
        // also holds for a commit that writes nothing.
        let barrier = Transaction::new().if_exists(&self.schedule.done);
        match self.client.commit_repeatable(&barrier).await {
            Err(error) if error.kind() != ErrorKind::ConditionFailed => Err(error),
            _ => self.schedule.read(&self.client).await,
        }
    }

    /// Repeats a call while the store is unavailable. Fails as `Lost` if the run is lost meanwhile.
    async fn while_held<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T> {
        retry_while(&self.client, || self.fence().check(), call).await
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("job", &self.schedule.job)
            .field("period", &self.period.number())
            .field("token", &self.token())
            .field("is_held", &self.is_held())
            .finish()
    }
}
