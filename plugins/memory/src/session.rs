use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::MutexGuard;
use rollkeep_api::{
    Access, Bytes, Change, Changes, Commit, Condition, Depth, Entry, Error, ErrorKind, Key,
    Outcome, Pages, Registry, Result, Session, SessionAges, SessionId, Version, Watch, async_trait,
    pages_after,
};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    connection::{ConnectionId, no_reply},
    store::{State, Store},
};

const PAGE_ENTRIES: usize = 1000;
/// The longest that the expiry task sleeps, since a session or a key that is added meanwhile may be
/// due sooner.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(crate) struct MemorySession {
    store: Arc<Store>,
    session: Session,
    connection: Option<ConnectionId>,
    access: Access,
    /// Every session has this task, so expiry goes on when another client's runtime has ended.
    expiry: AbortOnDropHandle<()>,
}

impl MemorySession {
    pub(crate) fn open(
        store: Arc<Store>,
        connection: Option<ConnectionId>,
        timeout: Duration,
        access: Access,
    ) -> Result<Self> {
        let session = Session::new(SessionId::new(Store::unique_number()), timeout);
        store.lock_unless_cut_off(connection)?.open_session(session, connection);
        let expiry = AbortOnDropHandle::new(tokio::spawn(expire_overdue(store.clone())));
        Ok(Self { store, session, connection, access, expiry })
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.store.lock_unless_cut_off(self.connection)?;
        if state.has_session(self.session.id) {
            Ok(state)
        } else {
            Err(Error::new(ErrorKind::SessionExpired, "the session has ended"))
        }
    }

    fn writable_state(&self) -> Result<MutexGuard<'_, State>> {
        self.access.check_writable()?;
        self.state()
    }

    /// Applies a write of these keys, unless a test has asked for it to be left unanswered.
    async fn write(
        &self,
        keys: Vec<Key>,
        apply: impl FnOnce(&mut State) -> Outcome,
    ) -> Result<Outcome> {
        // Nothing here waits, so on a single thread a loop of writes would stop the heartbeats.
        tokio::task::coop::consume_budget().await;
        let mut state = self.writable_state()?;
        let connection = self.connection.and_then(|id| state.connections.get_mut(&id));
        let Some(fault) = connection.and_then(|it| it.take_unanswered(&keys)) else {
            return Ok(apply(&mut state));
        };
        if fault.is_applied {
            apply(&mut state);
        }
        Err(no_reply())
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

/// Looks at the store whenever a session or a key is due, so that watchers hear of it on time.
async fn expire_overdue(store: Arc<Store>) {
    loop {
        let next_expiry = store.lock_and_expire().next_expiry();
        sleep_until(next_expiry.into_iter().fold(Instant::now() + LONGEST_SLEEP, Ord::min)).await;
    }
}

#[async_trait]
impl Registry for MemorySession {
    fn session(&self) -> Session {
        self.session
    }

    async fn heartbeat(&self) -> Result<()> {
        self.state()?.renew_session(self.session.id);
        Ok(())
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        Ok(self.state()?.get(key).cloned())
    }

    fn list<'a>(&'a self, under: &'a Key, _: Depth) -> Pages<'a> {
        self.pages(under, Version::new(u64::MAX))
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        let keys = commit.writes.iter().map(|write| write.key().clone()).collect();
        self.write(keys, |state| state.commit(self.session.id, commit)).await
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        let (snapshot, mut queue) = self.state()?.watch(self.session.id, watch);
        let snapshot = stream::iter(snapshot.into_iter().map(Change::Put).chain([Change::Synced]));
        Ok(snapshot.chain(stream::poll_fn(move |cx| queue.poll_recv(cx))).map(Ok).boxed())
    }

    async fn close(&self) -> Result<()> {
        self.expiry.abort();
        self.store.lock_unless_cut_off(self.connection)?.end_session(self.session.id);
        Ok(())
    }

    fn list_tickets<'a>(&'a self, lock: &'a Key, last: &'a Entry) -> Pages<'a> {
        self.pages(lock, last.created)
    }

    async fn put_with_ttl(
        &self,
        key: &Key,
        value: Bytes,
        ttl: Duration,
        conditions: Vec<Condition>,
    ) -> Result<Outcome> {
        let put = |state: &mut State| {
            state.put_with_ttl(self.session.id, key.clone(), value, ttl, conditions)
        };
        self.write(vec![key.clone()], put).await
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        Ok(self.state()?.time_to_live(key))
    }

    async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        let state = self.state()?;
        Ok(sessions.iter().map(|session| state.session_ages(*session)).collect())
    }

    async fn key_ages(&self, keys: &[Key]) -> Result<Vec<Option<Duration>>> {
        let state = self.state()?;
        Ok(keys.iter().map(|key| state.key_age(key)).collect())
    }

    async fn end_session(&self, session: SessionId) -> Result<()> {
        self.writable_state()?.end_session(session);
        Ok(())
    }

    async fn latest_version(&self) -> Result<Option<Version>> {
        Ok(Some(self.state()?.latest_version()))
    }
}
