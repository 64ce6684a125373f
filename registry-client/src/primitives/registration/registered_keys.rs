//! Makes the store agree with the client's registrations.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use rollkeep_api::{Change, Error, ErrorKind, Key, Result, Scope, Watch};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::publication::Publication;
use crate::session::{Attempt, REWATCH_PAUSE, Reconcile, SessionManager};

/// How many registrations are published again at once.
const RECONCILED_AT_ONCE: usize = 32;

/// The keys that the client has registered, or still has to withdraw.
#[derive(Default)]
pub(super) struct RegisteredKeys(Arc<Mutex<HashMap<Key, Weak<RegisteredKey>>>>);

impl RegisteredKeys {
    pub(super) fn entry(&self, key: &Key) -> Arc<RegisteredKey> {
        let mut keys = self.0.lock();
        keys.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let registered = Arc::new(RegisteredKey {
                key: key.clone(),
                publication: None.into(),
                needs_check: Notify::new(),
                keys: Self(self.0.clone()),
            });
            keys.insert(key.clone(), Arc::downgrade(&registered));
            registered
        })
    }
}

impl Reconcile for RegisteredKeys {
    fn order() -> u8 {
        1
    }

    fn reconcile<'a>(
        &'a self,
        attempt: &'a (dyn Fn() -> Attempt + Sync),
    ) -> BoxFuture<'a, Result<()>> {
        let keys: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        let reconcile = |key: Arc<RegisteredKey>| key.reconcile(attempt());
        Box::pin(stream::iter(keys).map(Ok).try_for_each_concurrent(RECONCILED_AT_ONCE, reconcile))
    }
}

/// One registered key. All of the client's registrations of this key share this value and its
/// mutex, so that withdrawing an earlier one cannot remove the key of a later one.
pub(super) struct RegisteredKey {
    pub(super) key: Key,
    pub(super) publication: tokio::sync::Mutex<Option<Publication>>,
    /// Notified after an update whose outcome is unknown.
    pub(super) needs_check: Notify,
    keys: RegisteredKeys,
}

impl RegisteredKey {
    /// Withdraws the key if its registration has ended. Otherwise publishes it again if necessary,
    /// or marks the registration as lost.
    pub(super) async fn reconcile(self: Arc<Self>, attempt: Attempt) -> Result<()> {
        let mut current = self.publication.lock().await;
        let Some(publication) = current.as_mut() else { return Ok(()) };
        if publication.is_wanted() {
            let Err(cause) = publication.keep_published(&self.key, &attempt).await else {
                return Ok(());
            };
            match cause.kind() {
                ErrorKind::ConditionFailed | ErrorKind::TreeRule | ErrorKind::Lost => {
                    tracing::warn!(key = %self.key, %cause, "a registration is lost");
                }
                _ => return Err(cause.unknown_as_unavailable()),
            }
        } else {
            publication
                .withdraw(&self.key, &attempt)
                .await
                .map_err(Error::unknown_as_unavailable)?;
        }
        *current = None;
        Ok(())
    }

    /// A registration's task: watches the key until the registration ends, then withdraws it.
    pub(super) async fn maintain(
        self: Arc<Self>,
        manager: Arc<SessionManager>,
        ended: CancellationToken,
    ) -> Result<()> {
        loop {
            tokio::select! {
                biased;
                () = ended.cancelled() => {}
                () = self.needs_check.notified() => {}
                changed = self.await_possible_loss(&manager) => changed?,
            }
            let is_last = ended.is_cancelled();
            manager.retry_forever(|attempt| self.clone().reconcile(attempt)).await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Completes when a watch shows that the key is absent, or that another session owns it.
    async fn await_possible_loss(&self, manager: &SessionManager) -> Result<()> {
        let watch = &Watch::new(self.key.clone(), Scope::Key);
        loop {
            tokio::time::sleep(REWATCH_PAUSE).await;
            let open = |attempt: Attempt| async move {
                Ok((Some(attempt.link.session_id()), attempt.watch(watch).await?))
            };
            let (owner, (snapshot, mut stream)) = manager.retry_forever(open).await?;
            if snapshot.get(&self.key).is_none_or(|entry| entry.owner != owner) {
                return Ok(());
            }
            while let Some(change) = stream.next().await {
                if !matches!(change, Change::Put(entry) if entry.owner == owner) {
                    return Ok(());
                }
            }
        }
    }
}

impl Drop for RegisteredKey {
    fn drop(&mut self) {
        let mut keys = self.keys.0.lock();
        if keys.get(&self.key).is_some_and(|registered| registered.strong_count() == 0) {
            keys.remove(&self.key);
        }
    }
}
