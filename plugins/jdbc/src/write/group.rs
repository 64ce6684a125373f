//! Evaluates the commits that share a transaction, one after another, as if each had its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use rollkeep_api::{Bytes, Commit, Condition, Entry, Key, Outcome, SessionId, Version, Write};

use crate::{sql::ttl_row::is_ttl_row, write::transaction::random_id};

/// What must be read before a group can be evaluated.
#[derive(Default)]
pub(crate) struct ReadSet {
    /// The keys whose entries are needed.
    pub keys: BTreeSet<Key>,
    /// The keys that must be checked for descendants.
    pub leaves: BTreeSet<Key>,
    /// The keys that the group may change.
    pub written: BTreeSet<Key>,
}

impl ReadSet {
    pub fn add(&mut self, commit: &Commit) {
        self.keys.extend(commit.conditions.iter().map(Condition::key).cloned());
        for write in &commit.writes {
            let key = write.key();
            self.keys.insert(key.clone());
            self.written.insert(key.clone());
            self.keys.extend(write.ancestors_to_check());
            if write.needs_leaf() {
                self.leaves.insert(key.clone());
            }
        }
    }

    /// The descendants of `under` that the group may change. The database is not asked about these.
    pub fn written_below<'a>(&'a self, under: &'a Key) -> impl Iterator<Item = &'a Key> {
        self.written.range::<str, _>(from(&under.prefix())).take_while(|key| key.is_below(under))
    }
}

/// One change for the log.
pub(crate) enum PendingEvent {
    Put(Entry),
    Delete(Key, Version),
}

/// The part of the store that a group touches, as its commits change it.
pub(crate) struct CommitGroup {
    pub session: SessionId,
    pub revision: u64,
    /// The keys of [`ReadSet::keys`] that exist. An entry has its value only if the group wrote it.
    /// The owner of a key with a time to live is the id of its TTL row.
    pub entries: BTreeMap<Key, Entry>,
    /// Those of [`ReadSet::leaves`] with a descendant that the group cannot change.
    pub parents: BTreeSet<Key>,
    pub events: Vec<PendingEvent>,
    /// The TTL rows that change, by id: each with its new time to live, or `None` if it goes.
    pub ttl_rows: BTreeMap<i64, Option<Duration>>,
}

impl CommitGroup {
    /// A group that has read nothing and changed nothing.
    pub fn new(session: SessionId, revision: i64) -> Self {
        Self {
            session,
            revision: revision.cast_unsigned(),
            entries: BTreeMap::new(),
            parents: BTreeSet::new(),
            events: Vec::new(),
            ttl_rows: BTreeMap::new(),
        }
    }

    /// If `ttl` is given, the commit's ephemeral key gets that time to live instead of belonging to
    /// the session.
    pub fn apply(&mut self, commit: &Commit, ttl: Option<Duration>) -> Outcome {
        let entry = |key: &Key| self.entries.get(key);
        if let Some(refusal) = commit.refusal(self.session, entry, |key| self.has_descendants(key))
        {
            return refusal;
        }
        let (version, before) = (Version::new(self.revision + 1), self.events.len());
        for write in &commit.writes {
            match write {
                Write::Put(key, value) => self.put(key, value, version, None),
                Write::PutEphemeral(key, value) => {
                    let old_row = self.release_ttl_row(key);
                    let owner = ttl.map_or(self.session, |ttl| self.set_ttl_row(old_row, ttl));
                    self.put(key, value, version, Some(owner));
                }
                Write::Delete(key) => {
                    self.release_ttl_row(key);
                    let removed = self.entries.remove(key);
                    self.events.extend(removed.map(|old| PendingEvent::Delete(old.key, version)));
                }
            }
        }
        self.revision += u64::from(self.events.len() > before);
        Outcome::Committed(Version::new(self.revision))
    }

    fn put(&mut self, key: &Key, value: &Bytes, version: Version, owner: Option<SessionId>) {
        let mut entry = Entry::new(key.clone(), value.clone(), version).with_owner(owner);
        if let Some(old) = self.entries.get(key) {
            entry = entry.with_created(old.created).with_owner(owner.or(old.owner));
        }
        self.entries.insert(key.clone(), entry.clone());
        self.events.push(PendingEvent::Put(entry));
    }

    /// Marks the key's TTL row for removal, if it has one, and returns that row's id.
    fn release_ttl_row(&mut self, key: &Key) -> Option<i64> {
        let id =
            Some(self.entries.get(key)?.owner?.get().cast_signed()).filter(|&id| is_ttl_row(id))?;
        self.ttl_rows.insert(id, None);
        Some(id)
    }

    /// Returns the key's new owner. A key keeps the id of its row, because release 0.1.0 reports a
    /// change of owner as a removal and an addition.
    fn set_ttl_row(&mut self, old_id: Option<i64>, ttl: Duration) -> SessionId {
        let id = old_id.unwrap_or_else(|| -random_id());
        self.ttl_rows.insert(id, Some(ttl));
        SessionId::new(id.cast_unsigned())
    }

    fn has_descendants(&self, key: &Key) -> bool {
        let next = self.entries.range::<str, _>(from(&key.prefix())).next();
        self.parents.contains(key) || next.is_some_and(|(next, _)| next.is_below(key))
    }
}

fn from(start: &str) -> (Bound<&str>, Bound<&str>) {
    (Bound::Included(start), Bound::Unbounded)
}
