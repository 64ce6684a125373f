//! Keeps a read-only client from reporting that the other clients leave a store that has moved.
//!
//! Other clients end their subscriptions to the old store before a migration is decided. A
//! read-only client learns of the move afterwards, on a watch of its own, and may first see the
//! others' ephemeral keys go. So it reads the namespace's record before it reports such a removal.

use std::{collections::VecDeque, sync::Arc};

use futures::FutureExt;
use rollkeep_api::{Change, Result};

use super::reported::ReportedEntries;
use crate::session::{CallKind, ChangeStream, SessionManager};

/// How many changes that are ready together share one read of the namespace's record.
const CONFIRMED_AT_ONCE: usize = 1024;

/// The changes of a watch that may be reported.
pub(super) struct ConfirmedChanges {
    stream: ChangeStream,
    confirmed: VecDeque<Change>,
}

impl ConfirmedChanges {
    pub(super) fn new(stream: ChangeStream) -> Self {
        Self { stream, confirmed: VecDeque::new() }
    }

    /// The next change, or why one may have been missed. A call that is dropped may lose changes.
    pub(super) async fn try_next(
        &mut self,
        manager: &Arc<SessionManager>,
        reported: &ReportedEntries,
    ) -> Result<Change> {
        if let Some(change) = self.confirmed.pop_front() {
            return Ok(change);
        }
        let change = self.stream.try_next().await?;
        if !(manager.is_read_only() && reported.removes_ephemeral_key(&change)) {
            return Ok(change);
        }
        let ready = std::iter::from_fn(|| self.stream.try_next().now_or_never());
        let later = ready.take(CONFIRMED_AT_ONCE).collect::<Result<_>>()?;
        let (shared, attempt) = (manager.clone(), manager.attempt_on(self.stream.link().clone()));
        let confirm = async move { shared.confirm_namespace(&attempt).await };
        manager.in_task(CallKind::Read, confirm).await?;
        self.confirmed = later;
        Ok(change)
    }
}
