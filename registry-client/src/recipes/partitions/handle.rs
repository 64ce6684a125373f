//! The handle of one group's partitions.

use std::{sync::Arc, time::Duration};

use rollkeep_api::{IntoKey, Key, Result};

use super::{layout::Layout, set::MAX_COUNT};
use crate::{Client, input};

const DEFAULT_HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);

/// A fixed number of partitions, which are shared among the processes that [`join`](Self::join).
/// [`Client::partitions`] creates it.
///
/// See the [module's documentation](super) for an example.
#[derive(Debug, Clone)]
#[must_use = "partitions do nothing until they are joined"]
pub struct Partitions {
    pub(super) client: Client,
    pub(super) layout: Arc<Layout>,
    pub(super) count: u32,
    pub(super) handover_timeout: Duration,
}

impl Client {
    /// Returns a handle for a group that shares the partitions `0..count`. The group is stored
    /// below `key`. The call does not contact the store.
    ///
    /// All members must give the same `count`. Fails as
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) unless it is from 1 to [`MAX_COUNT`].
    pub fn partitions(&self, key: impl IntoKey, count: u32) -> Result<Partitions> {
        let layout = if (1..=MAX_COUNT).contains(&count) {
            input::key(key).and_then(Layout::new)
        } else {
            Err(input::invalid(format!(
                "the number of partitions must be from 1 to {MAX_COUNT}, not {count}"
            )))
        };
        Ok(Partitions {
            client: self.clone(),
            layout: self.context("partitions", None, layout)?.into(),
            count,
            handover_timeout: DEFAULT_HANDOVER_TIMEOUT,
        })
    }
}

impl Partitions {
    /// Sets how long the application may keep a partition after it was
    /// [revoked](super::Partition::revoked). The default is 30 seconds.
    ///
    /// If the application has not released the partition by then, the partition is
    /// [lost](super::Partition::lost) and goes to its next owner.
    pub fn with_handover_timeout(self, handover_timeout: Duration) -> Self {
        Self { handover_timeout, ..self }
    }

    /// The key below which the group is stored.
    pub fn key(&self) -> &Key {
        &self.layout.root
    }

    /// A handle for a background task, which does not keep the client open.
    pub(super) fn background_handle(&self) -> Self {
        Self { client: self.client.background_handle(), ..self.clone() }
    }
}
