//! Following keys as they change.

mod confirmed;
mod local_copy;
mod mirror;
mod reported;
mod staleness;

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, TryFutureExt, stream::BoxStream};
use rollkeep_api::{Error, Event, IntoKey, Result, Scope, Watch};
use tokio::{sync::watch, time::Instant};

pub(crate) use self::local_copy::LocalCopy;
pub use self::mirror::Mirror;
use self::{
    confirmed::ConfirmedChanges,
    reported::{Renumbered, ReportedEntries},
    staleness::Staleness,
};
use crate::{
    Client, input,
    session::{Attempt, CallKind, ChangeStream, REWATCH_PAUSE, SessionManager, Snapshot},
};

/// The stream from [`Client::subscribe`]. It yields the existing entries, then [`Event::Synced`],
/// and then each change.
///
/// It continues through lost connections and sessions. It ends when the client is closed, or with
/// one error when the client gives up on the store. You can leave it unread for any length of time.
/// It then keeps only the entries that it last reported and a buffer of limited size. When you read
/// it again, it catches up with a [resync](Event).
///
/// # Cancel safety
///
/// Dropping a call of `next` or `try_next` loses no event.
#[must_use = "streams do nothing unless polled"]
pub struct Subscription {
    watch: Watch,
    events: BoxStream<'static, Result<Event>>,
    stale_cause: watch::Receiver<Option<Error>>,
    client: Client,
}

impl Client {
    /// Follows a key, its descendants or both.
    ///
    /// It returns once it has read the existing entries, so every later write is reported as a
    /// change.
    ///
    /// ```
    /// # use rollkeep::{Client, Event, Scope};
    /// use futures::TryStreamExt;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = Client::connect("memory:").await?;
    ///
    /// let mut workers = client.subscribe("/workers", Scope::Descendants).await?;
    /// # client.close().await?;
    /// while let Some(event) = workers.try_next().await? {
    ///     if let Event::Removed { entry, .. } = event {
    ///         println!("{} is gone; it last said {}", entry.key, entry.text()?);
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the call ends the watch that it may have opened.
    pub async fn subscribe(&self, key: impl IntoKey, scope: Scope) -> Result<Subscription> {
        self.follow(key, scope, Renumbered::Quiet).await
    }

    async fn follow(
        &self,
        key: impl IntoKey,
        scope: Scope,
        renumbered: Renumbered,
    ) -> Result<Subscription> {
        let key = if scope == Scope::Key { input::key(key) } else { input::path(key) };
        let key = self.context("subscribe", None, key)?;
        let watch = Watch::new(key.clone(), if key.is_root() { Scope::Descendants } else { scope });
        let (manager, wanted) = (self.manager.clone(), watch.clone());
        let open = move |attempt| open(manager.clone(), attempt, wanted.clone());
        let first = self.manager.retry_in_task(CallKind::Read, open);
        let first = self.manager.observe("subscribe", Some(&key), first).await?;
        let staleness = Arc::new(Staleness::new(self.manager.clone()));
        let stale_cause = staleness.subscribe();
        let events = events(self.manager.clone(), watch.clone(), first, renumbered, staleness);
        Ok(Subscription { watch, events: events.fuse().boxed(), stale_cause, client: self.clone() })
    }
}

impl Subscription {
    /// Returns the reason why changes are not arriving from the store, or `None` if they are
    /// arriving.
    ///
    /// The cause is either that the client is not connected, or that the store has ended or
    /// refused the watch. The stream finds out about the second when it is polled, and then keeps
    /// trying to watch again.
    pub fn stale_reason(&self) -> Option<Error> {
        self.client.manager.failure().or_else(|| self.stale_cause.borrow().clone())
    }
}

async fn open(
    manager: Arc<SessionManager>,
    attempt: Attempt,
    watch: Watch,
) -> Result<(Snapshot, ChangeStream)> {
    if !attempt.link.await_subscriptions_ready().await {
        return Err(manager.not_connected_error());
    }
    let opened = attempt.watch(&watch).await?;
    if manager.is_read_only() {
        // The snapshot must not be of a store that has just moved.
        manager.confirm_namespace(&attempt).await?;
    }
    Ok(opened)
}

/// Watches again, through every failure, and notes each one as the cause of staleness.
async fn watch_again(
    manager: Arc<SessionManager>,
    watch: Watch,
    staleness: Arc<Staleness>,
) -> Result<(Snapshot, ChangeStream)> {
    let try_once = |attempt| {
        open(manager.clone(), attempt, watch.clone())
            .inspect_err(|cause| staleness.set(Some(cause.clone())))
    };
    manager.retry_forever(try_once).await
}

fn events(
    manager: Arc<SessionManager>,
    watch: Watch,
    first: (Snapshot, ChangeStream),
    renumbered: Renumbered,
    staleness: Arc<Staleness>,
) -> impl Stream<Item = Result<Event>> {
    async_stream::stream! {
        let (snapshot, mut stream) = first;
        let (mut reported, mut backlog) = ReportedEntries::new(snapshot);
        loop {
            let (opened, was_from_next_store) = (Instant::now(), stream.is_from_next_store());
            for event in backlog {
                yield Ok(event);
            }
            staleness.set(None);
            let mut changes = ConfirmedChanges::new(stream);
            let cause = loop {
                match changes.try_next(&manager, &reported).await {
                    Ok(change) => for event in reported.apply(change) {
                        yield Ok(event);
                    },
                    Err(cause) => break cause,
                }
            };
            staleness.set(Some(cause));
            drop(changes);
            manager.sleep_until(opened + REWATCH_PAUSE).await;
            let watch_again = watch_again(manager.clone(), watch.clone(), staleness.clone());
            let snapshot;
            (snapshot, stream) = match manager.in_task(CallKind::Read, watch_again).await {
                Ok(opened) => opened,
                Err(reason) if SessionManager::was_closed_by_application(&reason) => return,
                Err(reason) => {
                    yield manager.context("subscribe", Some(&watch.key), Err(reason));
                    return;
                }
            };
            manager.count_resync();
            if stream.is_from_next_store() && !was_from_next_store {
                reported.renumber(&snapshot, renumbered);
            }
            backlog = reported.resync(snapshot);
        }
    }
}

impl Stream for Subscription {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.events.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Watch { key, scope, .. } = &self.watch;
        f.debug_struct("Subscription")
            .field("key", key)
            .field("scope", scope)
            .finish_non_exhaustive()
    }
}
