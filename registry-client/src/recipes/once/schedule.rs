//! The keys in which a job is stored. Their names are a stored format.

use std::time::Duration;

use rollkeep_api::{IntoKey, Key, Result};

use super::{period::Length, record::Record};
use crate::{Client, input, primitives::lock::lock_key};

/// One job with one length of period.
#[derive(Debug, Clone)]
pub(super) struct Schedule {
    pub(super) job: Key,
    pub(super) length: Length,
    /// The key of the [`Record`].
    pub(super) done: Key,
    /// The directory of the periods' locks.
    running: Key,
}

impl Schedule {
    pub(super) fn new(job: impl IntoKey, every: Duration) -> Result<Self> {
        let (job, length) = (input::key(job)?, Length::new(every)?);
        let root = job.join(&length.name())?;
        let schedule =
            Self { job, length, done: root.join("done")?, running: root.join("running")? };
        // Checks the longest key, so that a limit is not first hit in some later period.
        lock_key(schedule.lock(u64::MAX)?)?;
        Ok(schedule)
    }

    pub(super) fn lock(&self, period: u64) -> Result<Key> {
        self.running.join(&period.to_string())
    }

    pub(super) async fn read(&self, client: &Client) -> Result<Record> {
        Record::read(client.get(&self.done).await?)
    }
}
