//! Turns a commit into the steps of a `multi`.
//!
//! The steps succeed only in a state where the commit's conditions and the tree rules hold, and
//! then do what it asks. So a plan may rest on a guess or a stale read: it just fails.

use std::collections::{BTreeMap, BTreeSet};

use rollkeep_api::{Bytes, Commit, Condition, Key, Write};
use zookeeper_client::CreateMode;

use crate::{
    connection::Connection,
    guards::{guard_of, session_node},
    layout::Node,
    multi::{ANY, Step},
};

/// The znodes that a commit is about, and their guards, as they were at one instant.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// Those that exist.
    pub nodes: BTreeMap<Key, Node>,
    pub guards: BTreeMap<String, i32>,
}

pub(crate) struct Plan<'a> {
    connection: &'a Connection,
    commit: &'a Commit,
    /// Whether the one write is a ticket, to whose key the server adds a sequence number.
    sequential: bool,
    checks: Vec<Step>,
    changes: Vec<Step>,
    created: BTreeSet<Key>,
    /// The keys that must not have been created since the snapshot.
    pinned: Vec<&'a Key>,
}

impl<'a> Plan<'a> {
    pub fn new(connection: &'a Connection, commit: &'a Commit, sequential: bool) -> Self {
        let (checks, changes, pinned) = Default::default();
        Self { connection, commit, sequential, checks, changes, created: BTreeSet::new(), pinned }
    }

    /// Steps that need no read, if there are any. They assume that parents exist, that ephemeral
    /// keys are new, and that other keys are new if `puts_create` says so.
    pub fn guessed(mut self, puts_create: bool) -> Option<Vec<Step>> {
        let commit = self.commit;
        for condition in &commit.conditions {
            match condition {
                Condition::Exists(key) if self.connection.layout.is_never_directory(key) => {
                    self.checks.push(Step::Check(key.to_string(), ANY));
                }
                Condition::Absent(key) if is_put(commit, key) => {}
                _ => return None,
            }
        }
        for write in &commit.writes {
            let is_absent = |key: &Key| commit.conditions.contains(&Condition::Absent(key.clone()));
            match write {
                Write::Put(key, value) if !puts_create && !is_absent(key) => self.set(key, value),
                Write::Put(..) | Write::PutEphemeral(..) => self.create(write),
                Write::Delete(key) => self.changes.push(Step::Delete(key.to_string(), ANY)),
            }
        }
        Some(self.finish(&Snapshot::default()))
    }

    /// The steps for a commit whose conditions and tree rules hold in the snapshot.
    pub fn checked(mut self, snapshot: &Snapshot) -> Vec<Step> {
        for condition in &self.commit.conditions {
            self.check(condition, snapshot);
        }
        // In key order, a key comes before its descendants.
        let mut writes: Vec<&Write> = self.commit.writes.iter().collect();
        writes.sort_by_key(|write| write.key());
        for write in writes {
            self.change(write, snapshot);
        }
        self.finish(snapshot)
    }

    fn check(&mut self, condition: &'a Condition, snapshot: &Snapshot) {
        let key = condition.key();
        match (condition, snapshot.nodes.get(key)) {
            // Creating the key proves that it was absent.
            (_, None) if is_put(self.commit, key) => return,
            (_, None) => {}
            (Condition::Exists(_) | Condition::Owned(_), Some(_)) => {
                self.checks.push(Step::Check(key.to_string(), ANY));
            }
            (Condition::Version(..) | Condition::Absent(_), Some(node)) => {
                self.checks.push(Step::Check(key.to_string(), node.stat.version));
            }
        }
        if !(matches!(condition, Condition::Exists(_))
            && self.connection.layout.is_never_directory(key))
        {
            self.pinned.push(key);
        }
    }

    fn change(&mut self, write: &'a Write, snapshot: &Snapshot) {
        let key = write.key();
        let session = self.connection.client.session_id().0;
        match (write, snapshot.nodes.get(key)) {
            (Write::Delete(_), None) => self.pinned.push(key),
            (Write::Delete(_), Some(_)) => self.changes.push(Step::Delete(key.to_string(), ANY)),
            (Write::Put(_, value), Some(_)) => self.set(key, value),
            (Write::PutEphemeral(_, value), Some(node)) if node.stat.ephemeral_owner == session => {
                self.pinned.push(key);
                self.set(key, value);
            }
            (Write::PutEphemeral(..), Some(_)) => {
                self.changes.push(Step::Delete(key.to_string(), ANY));
                self.create(write);
            }
            (_, None) => {
                let ancestors = self.connection.layout.ancestors(key);
                let missing: Vec<Key> =
                    ancestors.take_while(|it| !snapshot.nodes.contains_key(it)).collect();
                for ancestor in missing.into_iter().rev() {
                    if self.created.insert(ancestor.clone()) {
                        self.changes.push(Step::CreateDirectory(ancestor.to_string()));
                    }
                }
                self.create(write);
            }
        }
    }

    fn set(&mut self, key: &Key, value: &Bytes) {
        self.changes.push(Step::Set(key.to_string(), value.clone()));
    }

    fn create(&mut self, write: &Write) {
        let (key, value) = (write.key(), write.value().cloned().unwrap_or_default());
        let mode = match write {
            Write::Put(..) => CreateMode::Persistent,
            _ if self.sequential => CreateMode::EphemeralSequential,
            _ => CreateMode::Ephemeral,
        };
        self.changes.push(Step::Create(key.to_string(), value.clone(), mode));
        if mode == CreateMode::Persistent && value.is_empty() {
            // Never written, it would pass for a directory once it had a child.
            self.set(key, &value);
        }
        if !self.sequential {
            self.created.insert(key.clone());
        }
    }

    fn finish(self, snapshot: &Snapshot) -> Vec<Step> {
        let guard = |key| guard_of(&self.connection.layout, key);
        let pinned: BTreeSet<String> = self.pinned.iter().copied().map(guard).collect();
        let touched: BTreeSet<String> = self.created.iter().map(guard).collect();
        let mut steps = self.checks;
        let pins = snapshot.guards.iter().filter(|(path, _)| pinned.contains(*path));
        steps.extend(pins.map(|(path, version)| Step::Check(path.clone(), *version)));
        steps.extend(self.changes);
        steps.extend(touched.into_iter().map(Step::touch));
        // Only the reply to a set has the commit's zxid.
        if !steps.iter().any(|step| matches!(step, Step::Set(..))) {
            steps.push(Step::touch(session_node(self.connection)));
        }
        steps
    }
}

fn is_put(commit: &Commit, key: &Key) -> bool {
    commit.writes.iter().any(|write| write.key() == key && write.value().is_some())
}
