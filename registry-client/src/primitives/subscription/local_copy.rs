//! Local state that a task keeps in step with a subscription.

use std::{
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt};
use rollkeep_api::{Error, Event, IntoKey, Result, Scope};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Subscription;
use crate::{Client, StateChange, StateChanges};

/// Events that are ready together are applied together, up to this many.
const BATCH: usize = 1024;

/// Clones share the state and the task, which ends with the last of them.
#[derive(Debug)]
pub(crate) struct LocalCopy<S> {
    client: Client,
    /// Marked as changed when the content, its staleness or the client's state changes.
    shared: watch::Receiver<Shared<S>>,
    /// The last [`Shared::batches`] that [`Self::content_changed`] has reported.
    batches_reported: u64,
    _stop_on_drop: Arc<DropGuard>,
}

// `Mirror` and `GroupView` have these traits in the stable API. A copy only reads the client's
// state, so a caller's panic cannot leave that state half changed.
impl<S> UnwindSafe for LocalCopy<S> {}
impl<S> RefUnwindSafe for LocalCopy<S> {}

#[derive(Debug)]
struct Shared<S> {
    content: S,
    /// How many batches of events have changed the content.
    batches: u64,
    /// The subscription's own cause, copied after its events were applied, so that the content
    /// never counts as current too early.
    stale_cause: Option<Error>,
}

impl<S: Send + Sync + 'static> LocalCopy<S> {
    /// Returns once `apply` has been given the present entries.
    pub(crate) async fn start(
        client: &Client,
        key: impl IntoKey,
        scope: Scope,
        mut content: S,
        mut apply: impl FnMut(&mut S, Event) + Send + 'static,
    ) -> Result<Self> {
        let mut events = client.follow(key, scope, super::Renumbered::Updated).await?;
        let states = client.state_changes();
        while let Some(event) = events.try_next().await?.filter(|event| *event != Event::Synced) {
            apply(&mut content, event);
        }
        let (sender, shared) = watch::channel(Shared { content, batches: 0, stale_cause: None });
        let stop = CancellationToken::new();
        let task = keep_current(events, states, sender, apply);
        client.manager.spawn(stop.clone().run_until_cancelled_owned(task));
        let _stop_on_drop = Arc::new(stop.drop_guard());
        Ok(Self { client: client.clone(), shared, batches_reported: 0, _stop_on_drop })
    }
}

async fn keep_current<S>(
    events: Subscription,
    mut states: StateChanges,
    shared: watch::Sender<Shared<S>>,
    mut apply: impl FnMut(&mut S, Event),
) {
    let mut stale_cause = events.stale_cause.clone();
    let mut batches = events.ready_chunks(BATCH);
    loop {
        let (batch, is_new_state) = tokio::select! {
            biased;
            Some(change) = states.next() => match change {
                StateChange::Closed { .. } => return,
                _ => (Vec::new(), true),
            },
            batch = batches.next() => match batch {
                Some(batch) => (batch, false),
                None => return,
            },
            Ok(()) = stale_cause.changed() => (Vec::new(), false),
        };
        let cause = stale_cause.borrow_and_update().clone();
        shared.send_if_modified(|shared| {
            let changes = batch.into_iter().flatten().filter(|event| *event != Event::Synced);
            let has_changed = changes.map(|event| apply(&mut shared.content, event)).count() > 0;
            shared.batches += u64::from(has_changed);
            let was_stale = std::mem::replace(&mut shared.stale_cause, cause).is_some();
            has_changed || is_new_state || was_stale != shared.stale_cause.is_some()
        });
        tokio::task::coop::consume_budget().await;
    }
}

impl<S> LocalCopy<S> {
    pub(crate) fn read<T>(&self, read: impl FnOnce(&S) -> T) -> T {
        read(&self.shared.borrow().content)
    }

    /// A number that rises whenever the content changes.
    pub(crate) fn generation(&self) -> u64 {
        self.shared.borrow().batches
    }

    /// Why the content may be out of date; `None` while changes are arriving.
    pub(crate) fn stale_reason(&self) -> Option<Error> {
        self.client.manager.failure().or_else(|| self.shared.borrow().stale_cause.clone())
    }

    /// Waits until there is a [`Self::stale_reason`].
    pub(crate) async fn stale(mut self) -> Error {
        loop {
            if let Some(reason) = self.stale_reason() {
                return reason;
            }
            if let Err(reason) = self.changed().await {
                return reason;
            }
        }
    }

    /// Waits for a change of the content, of its staleness or of the client's state that this
    /// clone has not waited for yet.
    pub(crate) async fn changed(&mut self) -> Result<()> {
        match self.shared.changed().await {
            Ok(()) => Ok(()),
            Err(_) => Err(self.client.manager.await_closed().await),
        }
    }

    /// Like [`Self::changed`], for the content alone.
    pub(crate) async fn content_changed(&mut self) -> Result<()> {
        loop {
            let batches = self.shared.borrow_and_update().batches;
            if std::mem::replace(&mut self.batches_reported, batches) != batches {
                return Ok(());
            }
            self.changed().await?;
        }
    }
}

impl<S> Clone for LocalCopy<S> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            shared: self.shared.clone(),
            batches_reported: self.batches_reported,
            _stop_on_drop: self._stop_on_drop.clone(),
        }
    }
}
