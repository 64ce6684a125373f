use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rollkeep_api::{
    Bytes, Change, Commit, Condition, Entry, Error, ErrorKind, Key, Outcome, Result, Scope,
    Session, SessionAges, SessionId, Version, Watch, Write,
};
use tokio::{sync::mpsc, time::Instant};

use crate::{
    connection::{Connection, ConnectionId},
    watchers::Watchers,
};

/// The content that the clients of one name share.
#[derive(Default)]
pub(crate) struct Store(Mutex<State>);

impl Store {
    /// A number that no other call in this process returns.
    pub(crate) fn unique_number() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// Locks the state. It may still contain sessions and keys that are overdue.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Locks the state, and first removes the sessions and keys that are overdue.
    pub(crate) fn lock_and_expire(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        let now = Instant::now();
        while let Some((&id, _)) = state.sessions.iter().find(|(_, it)| it.deadline <= now) {
            state.end_session(id);
        }
        while let Some((_, key)) = state.expiries.first().filter(|(due, _)| *due <= now).cloned() {
            state.delete(&key);
        }
        state
    }

    /// Like [`Self::lock_and_expire`], but fails if a test has cut the connection off.
    pub(crate) fn lock_unless_cut_off(
        &self,
        connection: Option<ConnectionId>,
    ) -> Result<MutexGuard<'_, State>> {
        let state = self.lock_and_expire();
        if connection.and_then(|id| state.connections.get(&id)).is_some_and(|it| it.is_cut) {
            return Err(Error::new(ErrorKind::Unavailable, "the test has cut the client off"));
        }
        Ok(state)
    }
}

#[derive(Default)]
pub(crate) struct State {
    /// Only the connections that a test has given a fault.
    pub(crate) connections: HashMap<ConnectionId, Connection>,
    sessions: HashMap<SessionId, LiveSession>,
    entries: BTreeMap<Key, StoredEntry>,
    /// The `expires` of each entry that has one, soonest first.
    expiries: BTreeSet<(Instant, Key)>,
    revision: u64,
    watchers: Watchers,
}

struct LiveSession {
    connection: Option<ConnectionId>,
    timeout: Duration,
    opened: Instant,
    /// One timeout after the last heartbeat.
    deadline: Instant,
}

struct StoredEntry {
    entry: Entry,
    created: Instant,
    /// Set for a key with a time to live.
    expires: Option<Instant>,
}

/// Sessions.
impl State {
    pub(crate) fn open_session(&mut self, session: Session, connection: Option<ConnectionId>) {
        let (timeout, opened) = (session.timeout, Instant::now());
        let live = LiveSession { connection, timeout, opened, deadline: opened + timeout };
        self.sessions.insert(session.id, live);
    }

    pub(crate) fn has_session(&self, session: SessionId) -> bool {
        self.sessions.contains_key(&session)
    }

    pub(crate) fn sessions_of(&self, connection: ConnectionId) -> Vec<SessionId> {
        let own = self.sessions.iter().filter(|(_, it)| it.connection == Some(connection));
        own.map(|(id, _)| *id).collect()
    }

    pub(crate) fn renew_session(&mut self, session: SessionId) {
        if let Some(live) = self.sessions.get_mut(&session) {
            live.deadline = Instant::now() + live.timeout;
        }
    }

    pub(crate) fn session_ages(&self, session: SessionId) -> SessionAges {
        let live = self.sessions.get(&session);
        let renewed = live.map(|live| live.deadline - live.timeout);
        SessionAges::new(live.map(|live| live.opened.elapsed()), renewed.map(|it| it.elapsed()))
    }

    /// Does nothing unless the session is live, so it never removes keys with a time to live.
    pub(crate) fn end_session(&mut self, session: SessionId) {
        if self.sessions.remove(&session).is_none() {
            return;
        }
        self.end_watches(session);
        let entries = self.entries.values().map(|stored| &stored.entry);
        let owned = entries.filter(|entry| entry.owner == Some(session));
        for key in owned.map(|entry| entry.key.clone()).collect::<Vec<_>>() {
            self.delete(&key);
        }
    }

    pub(crate) fn end_watches(&mut self, session: SessionId) {
        self.watchers.end_session(session);
    }

    /// When the next session or key expires.
    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        let sessions = self.sessions.values().map(|live| live.deadline);
        sessions.chain(self.expiries.first().map(|(due, _)| *due)).min()
    }
}

/// Keys.
impl State {
    pub(crate) fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key).map(|stored| &stored.entry)
    }

    /// The descendants of `under` in key order, starting past `after`.
    pub(crate) fn below<'a>(
        &'a self,
        under: &'a Key,
        after: Option<&Key>,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let start = after.map_or_else(|| under.prefix(), Key::to_string);
        let range = self.entries.range::<str, _>((Bound::Excluded(&*start), Bound::Unbounded));
        range.map(|(_, stored)| &stored.entry).take_while(|entry| entry.key.is_below(under))
    }

    pub(crate) fn key_age(&self, key: &Key) -> Option<Duration> {
        self.entries.get(key).map(|stored| stored.created.elapsed())
    }

    pub(crate) fn time_to_live(&self, key: &Key) -> Option<Duration> {
        Some(self.entries.get(key)?.expires?.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn latest_version(&self) -> Version {
        Version::new(self.revision)
    }

    /// The present entries of a watch, and a queue of the changes after them.
    pub(crate) fn watch(
        &mut self,
        session: SessionId,
        watch: Watch,
    ) -> (Vec<Entry>, mpsc::Receiver<Change>) {
        let mut snapshot = Vec::new();
        if watch.scope != Scope::Descendants {
            snapshot.extend(self.get(&watch.key).cloned());
        }
        if watch.scope != Scope::Key {
            snapshot.extend(self.below(&watch.key, None).cloned());
        }
        (snapshot, self.watchers.add(session, watch))
    }

    pub(crate) fn commit(&mut self, session: SessionId, commit: Commit) -> Outcome {
        if let Some(refusal) = self.refusal(session, &commit) {
            return refusal;
        }
        self.revision += 1;
        for write in commit.writes {
            match write {
                Write::Put(key, value) => {
                    let old = self.entries.get(&key);
                    let (owner, expires) =
                        old.map_or((None, None), |it| (it.entry.owner, it.expires));
                    self.put(key, value, owner, expires);
                }
                Write::PutEphemeral(key, value) => self.put(key, value, Some(session), None),
                Write::Delete(key) => self.delete(&key),
            }
        }
        Outcome::Committed(self.latest_version())
    }

    pub(crate) fn put_with_ttl(
        &mut self,
        session: SessionId,
        key: Key,
        value: Bytes,
        ttl: Duration,
        conditions: Vec<Condition>,
    ) -> Outcome {
        let equivalent = Commit::new(conditions, [Write::PutEphemeral(key.clone(), value.clone())]);
        if let Some(refusal) = self.refusal(session, &equivalent) {
            return refusal;
        }
        self.revision += 1;
        self.put(key, value, Some(SessionId::TTL), Some(Instant::now() + ttl));
        Outcome::Committed(self.latest_version())
    }

    pub(crate) fn delete(&mut self, key: &Key) {
        if self.remove(key).is_some() {
            self.watchers.announce(key, &Change::Delete(key.clone()));
        }
    }

    fn refusal(&self, session: SessionId, commit: &Commit) -> Option<Outcome> {
        let has_descendants = |key: &Key| self.below(key, None).next().is_some();
        commit.refusal(session, |key| self.get(key), has_descendants)
    }

    fn put(&mut self, key: Key, value: Bytes, owner: Option<SessionId>, expires: Option<Instant>) {
        let version = self.latest_version();
        let old = self.remove(&key);
        let entry = Entry::new(key.clone(), value, version)
            .with_created(old.as_ref().map_or(version, |old| old.entry.created))
            .with_owner(owner);
        self.watchers.announce(&key, &Change::Put(entry.clone()));
        self.expiries.extend(expires.map(|due| (due, key.clone())));
        let created = old.map_or_else(Instant::now, |old| old.created);
        self.entries.insert(key, StoredEntry { entry, created, expires });
    }

    /// Removes an entry without telling the watchers.
    fn remove(&mut self, key: &Key) -> Option<StoredEntry> {
        let old = self.entries.remove(key)?;
        if let Some(due) = old.expires {
            self.expiries.remove(&(due, key.clone()));
        }
        Some(old)
    }
}
