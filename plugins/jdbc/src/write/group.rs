//! Evaluates the commits that share a transaction, one after another, as if each had its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use rollkeep_api::{Bytes, Commit, Condition, Entry, Key, Outcome, SessionId, Version, Write};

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
    pub entries: BTreeMap<Key, Entry>,
    /// Those of [`ReadSet::leaves`] with a descendant that the group cannot change.
    pub parents: BTreeSet<Key>,
    pub events: Vec<PendingEvent>,
}

impl CommitGroup {
    pub fn apply(&mut self, commit: &Commit) -> Outcome {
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
                    self.put(key, value, version, Some(self.session));
                }
                Write::Delete(key) => {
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

    fn has_descendants(&self, key: &Key) -> bool {
        let next = self.entries.range::<str, _>(from(&key.prefix())).next();
        self.parents.contains(key) || next.is_some_and(|(next, _)| next.is_below(key))
    }
}

fn from(start: &str) -> (Bound<&str>, Bound<&str>) {
    (Bound::Included(start), Bound::Unbounded)
}
