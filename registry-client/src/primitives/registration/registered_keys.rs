//! Keeps the store in line with the registrations that the client wants.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rollkeep_api::{Change, ErrorKind, Key, Result, Scope, Watch};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::publication::Claim;
use crate::session::{Attempt, Connection, REWATCH_PAUSE, unknown_is_unavailable};

/// How many registrations are published again at once.
const SETTLED_AT_ONCE: usize = 32;

/// The keys that the client has registered, or still has to withdraw.
#[derive(Default)]
pub(crate) struct Slots(Arc<Mutex<HashMap<Key, Weak<Slot>>>>);

impl Slots {
    pub(super) fn slot(&self, key: &Key) -> Arc<Slot> {
        let mut slots = self.0.lock();
        slots.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::new(Slot {
                key: key.clone(),
                claim: None.into(),
                needs_check: Notify::new(),
                slots: Self(self.0.clone()),
            });
            slots.insert(key.clone(), Arc::downgrade(&slot));
            slot
        })
    }

    pub(crate) async fn settle_all(&self, attempt: impl Fn() -> Attempt) -> Result<()> {
        let slots: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        let settle = |slot: Arc<Slot>| slot.settle(attempt());
        stream::iter(slots).map(Ok).try_for_each_concurrent(SETTLED_AT_ONCE, settle).await
    }
}

/// One key. All of the client's registrations of it take turns here, so that an earlier one's
/// withdrawal cannot remove a later one's key.
pub(super) struct Slot {
    pub(super) key: Key,
    pub(super) claim: tokio::sync::Mutex<Option<Claim>>,
    /// Notified after an update whose outcome is unknown.
    pub(super) needs_check: Notify,
    slots: Slots,
}

impl Slot {
    /// Withdraws the key, publishes it again or finds it lost, whichever is due.
    pub(super) async fn settle(self: Arc<Self>, attempt: Attempt) -> Result<()> {
        let mut current = self.claim.lock().await;
        let Some(claim) = current.as_mut() else { return Ok(()) };
        if claim.is_wanted() {
            let Err(cause) = claim.keep_published(&self.key, &attempt).await else { return Ok(()) };
            match cause.kind() {
                ErrorKind::ConditionFailed | ErrorKind::TreeRule | ErrorKind::Lost => {
                    tracing::warn!(key = %self.key, %cause, "a registration is lost");
                }
                _ => return Err(unknown_is_unavailable(cause)),
            }
        } else {
            claim.withdraw(&self.key, &attempt).await.map_err(unknown_is_unavailable)?;
        }
        *current = None;
        Ok(())
    }

    /// A registration's task: watches the key until the registration ends, then withdraws it.
    pub(super) async fn tend(
        self: Arc<Self>,
        connection: Arc<Connection>,
        ended: CancellationToken,
    ) -> Result<()> {
        loop {
            tokio::select! {
                biased;
                () = ended.cancelled() => {}
                () = self.needs_check.notified() => {}
                changed = self.await_doubt(&connection) => changed?,
            }
            let is_last = ended.is_cancelled();
            connection.persist(|attempt| self.clone().settle(attempt)).await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Completes when a watch shows the key absent, or in other hands.
    async fn await_doubt(&self, connection: &Connection) -> Result<()> {
        let watch = &Watch::new(self.key.clone(), Scope::Key);
        loop {
            tokio::time::sleep(REWATCH_PAUSE).await;
            let open = |attempt: Attempt| async move {
                Ok((Some(attempt.link.session_id()), attempt.watch(watch).await?))
            };
            let (owner, (snapshot, mut feed)) = connection.persist(open).await?;
            if snapshot.get(&self.key).is_none_or(|entry| entry.owner != owner) {
                return Ok(());
            }
            while let Some(change) = feed.next().await {
                if !matches!(change, Change::Put(entry) if entry.owner == owner) {
                    return Ok(());
                }
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = self.slots.0.lock();
        if slots.get(&self.key).is_some_and(|slot| slot.strong_count() == 0) {
            slots.remove(&self.key);
        }
    }
}
