use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::MutexGuard;
use rollkeep_api::{
    Change, Changes, Commit, Depth, Entry, Error, ErrorKind, Key, Outcome, Pages, Registry, Result,
    Session, SessionId, Version, Watch, async_trait, pages_after,
};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::store::{State, Store};

const PAGE_ENTRIES: usize = 1000;
/// The longest that the expiry task sleeps, since a session that opens meanwhile may be due sooner.
const REAPER_NAP: Duration = Duration::from_secs(1);

pub(crate) struct MemorySession {
    store: Arc<Store>,
    session: Session,
    expiry: AbortOnDropHandle<()>,
}

impl MemorySession {
    pub(crate) fn open(store: Arc<Store>, timeout: Duration) -> Self {
        let session = Session::new(SessionId::new(Store::unique_number()), timeout);
        store.now().deadlines.insert(session.id, Instant::now() + timeout);
        let expiry = AbortOnDropHandle::new(tokio::spawn(expire_overdue(store.clone())));
        Self { store, session, expiry }
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.store.now();
        if state.deadlines.contains_key(&self.session.id) {
            Ok(state)
        } else {
            Err(Error::new(ErrorKind::SessionExpired, "the session has ended"))
        }
    }

    /// The entries below a key that were created no later than `newest`.
    fn pages<'a>(&'a self, under: &'a Key, newest: Version) -> Pages<'a> {
        pages_after(move |after| async move {
            let state = self.state()?;
            let entries = state.below(under, after.as_ref()).filter(|it| it.created <= newest);
            Ok(entries.take(PAGE_ENTRIES).cloned().collect())
        })
    }
}

/// Looks at the store whenever a session is due, so that watchers hear of it on time.
async fn expire_overdue(store: Arc<Store>) {
    loop {
        let wake =
            store.now().deadlines.values().copied().fold(Instant::now() + REAPER_NAP, Ord::min);
        sleep_until(wake).await;
    }
}

#[async_trait]
impl Registry for MemorySession {
    fn session(&self) -> Session {
        self.session
    }

    async fn heartbeat(&self) -> Result<()> {
        self.state()?.deadlines.insert(self.session.id, Instant::now() + self.session.timeout);
        Ok(())
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        Ok(self.state()?.get(key).cloned())
    }

    fn list<'a>(&'a self, under: &'a Key, _: Depth) -> Pages<'a> {
        self.pages(under, Version::new(u64::MAX))
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        // Nothing here waits, so a loop of writes would keep heartbeats off a single thread.
        tokio::task::coop::consume_budget().await;
        Ok(self.state()?.commit(self.session.id, commit))
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        let (snapshot, mut queue) = self.state()?.watch(self.session.id, watch);
        let snapshot = stream::iter(snapshot.into_iter().map(Change::Put).chain([Change::Synced]));
        Ok(snapshot.chain(stream::poll_fn(move |cx| queue.poll_recv(cx))).map(Ok).boxed())
    }

    async fn close(&self) -> Result<()> {
        self.expiry.abort();
        self.store.now().end_session(self.session.id);
        Ok(())
    }

    fn list_tickets<'a>(&'a self, lock: &'a Key, last: &'a Entry) -> Pages<'a> {
        self.pages(lock, last.created)
    }
}
