//! Turns a commit into the steps of a `multi`.
//!
//! The steps succeed only in a state where the commit's conditions and the tree rules hold, and
//! then do what it asks. So a plan may rest on a guess or a stale read: it just fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rollkeep_api::{Bytes, Commit, Condition, Key, Write};
use zookeeper_client::CreateMode;

use crate::{
    connection::Connection,
    guards::{guard_of, session_node},
    layout::{Node, TTL_MARK_CHILD},
    multi::{ANY, Step},
};

/// What a commit's [`Write::PutEphemeral`] stores. Unless that is a session's key, it is the commit's
/// only write.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EphemeralKind {
    SessionKey,
    /// A ticket, to whose key the server adds a sequence number.
    Ticket,
    /// A key with this time to live.
    Ttl(Duration),
}

/// The znodes that a commit is about, and their guards, as they were at one instant.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// Those that exist.
    pub nodes: BTreeMap<Key, Node>,
    /// The versions of the guards, and of their parent.
    pub guards: BTreeMap<String, i32>,
}

pub(crate) struct Plan<'a> {
    connection: &'a Connection,
    commit: &'a Commit,
    kind: EphemeralKind,
    checks: Vec<Step>,
    changes: Vec<Step>,
    created: BTreeSet<Key>,
    /// The keys that must not have been created since the snapshot.
    pinned: Vec<&'a Key>,
    /// The parents of new znodes that the steps check to be no TTL nodes.
    checked_parents: BTreeSet<Key>,
    /// Whether no TTL node may have been created since the snapshot.
    pins_ttl_nodes: bool,
}

impl<'a> Plan<'a> {
    pub fn new(connection: &'a Connection, commit: &'a Commit, kind: EphemeralKind) -> Self {
        let (checks, changes, created, pinned, checked_parents, pins_ttl_nodes) =
            Default::default();
        Self {
            connection,
            commit,
            kind,
            checks,
            changes,
            created,
            pinned,
            checked_parents,
            pins_ttl_nodes,
        }
    }

    /// Steps that need no read, if there are any. They assume that parents exist and have not been
    /// written since they were created, that ephemeral keys are new, and that other keys are new if
    /// `puts_create` says so.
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
                Write::Put(key, _) | Write::PutEphemeral(key, _) => {
                    if let Some(parent) = self.connection.layout.ancestors(key).next() {
                        self.check_parent(parent, 0);
                    }
                    self.create(write);
                }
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
            (Write::PutEphemeral(_, value), Some(node))
                if node.stat.ephemeral_owner == session
                    && self.kind == EphemeralKind::SessionKey =>
            {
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
                if let Some(parent) = self.connection.layout.ancestors(key).nth(missing.len())
                    && let Some(node) = snapshot.nodes.get(&parent)
                {
                    self.check_parent(parent, node.stat.version);
                }
                for ancestor in missing.into_iter().rev() {
                    if self.created.insert(ancestor.clone()) {
                        self.changes.push(Step::CreateDirectory(ancestor.to_string()));
                    }
                }
                self.create(write);
            }
        }
    }

    /// Makes sure that a znode which gets a child has not become a TTL node, since the server would
    /// let that have children. `version` is the znode's as it was read or guessed.
    fn check_parent(&mut self, parent: Key, version: i32) {
        if version != 0 {
            self.pins_ttl_nodes = true;
        } else if !self.created.contains(&parent) && self.checked_parents.insert(parent.clone()) {
            // A TTL node is written when it is created, so it never has version 0.
            self.checks.push(Step::Check(parent.to_string(), 0));
        }
    }

    fn set(&mut self, key: &Key, value: &Bytes) {
        self.changes.push(Step::Set(key.to_string(), value.clone()));
    }

    fn create(&mut self, write: &Write) {
        let (key, value) = (write.key(), write.value().cloned().unwrap_or_default());
        let create = |mode| Step::Create(key.to_string(), value.clone(), mode);
        match (write, self.kind) {
            (Write::Put(..), _) => {
                self.changes.push(create(CreateMode::Persistent));
                if value.is_empty() {
                    // Never written, it would pass for a directory once it had a child.
                    self.set(key, &value);
                }
            }
            (_, EphemeralKind::SessionKey) => self.changes.push(create(CreateMode::Ephemeral)),
            (_, EphemeralKind::Ticket) => {
                self.changes.push(create(CreateMode::EphemeralSequential))
            }
            (_, EphemeralKind::Ttl(ttl)) => self.create_with_ttl(key, value, ttl),
        }
        if self.kind != EphemeralKind::Ticket {
            self.created.insert(key.clone());
        }
    }

    /// Creates a TTL node with the [mark](crate::layout::has_ttl) that readers know it by.
    fn create_with_ttl(&mut self, key: &Key, value: Bytes, ttl: Duration) {
        let millis = ttl.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        let child = format!("{key}/{TTL_MARK_CHILD}");
        self.changes.extend([
            Step::CreateWithTtl(key.to_string(), Duration::from_millis(millis)),
            Step::Create(child.clone(), Bytes::new(), CreateMode::Persistent),
            Step::Delete(child, ANY),
            Step::Set(key.to_string(), value),
            Step::touch(self.connection.layout.home.clone()),
        ]);
    }

    fn finish(self, snapshot: &Snapshot) -> Vec<Step> {
        let guard = |key| guard_of(&self.connection.layout, key);
        let mut pinned: BTreeSet<String> = self.pinned.iter().copied().map(guard).collect();
        pinned.extend(self.pins_ttl_nodes.then(|| self.connection.layout.home.clone()));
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
