//! Checks writes and applies them. Each write makes its checks in the same order as ZooKeeper, so
//! that a request with several faults gets the same error.

use std::sync::Arc;

use super::{Acl, Change, Identities, Node, NodeKey, NodeKind, Tree, ZkSession, path};
use crate::wire::{
    Create, CreateForm, ErrorCode, EventKind, Lifetime, Permissions, Response, Write, ZkSessionId,
    Zxid,
};

/// The version that matches every version.
const ANY_VERSION: i32 = -1;

/// How much one transaction may grow when `auth` entries are replaced with the caller's accounts.
const AUTH_BYTES: usize = 8 << 20;

/// What one transaction did. If it has any change, the tree's zxid is now that transaction's.
#[derive(Debug, Default)]
#[must_use = "changes must be stored, and events sent"]
pub(crate) struct Effects {
    pub(crate) changes: Vec<Change>,
    pub(crate) events: Vec<NodeEvent>,
}

/// Something that watches may fire on.
#[derive(Debug)]
pub(crate) struct NodeEvent {
    pub(crate) kind: EventKind,
    pub(crate) path: String,
    /// The node's ACL at that moment. Only those who may read the node are told.
    pub(crate) acl: Arc<Acl>,
}

impl Tree {
    /// Applies all the writes or none, and returns a result for each. `time` is in milliseconds
    /// since the Unix epoch.
    pub(crate) fn write(
        &mut self,
        session: ZkSessionId,
        caller: &Identities,
        writes: Vec<Write>,
        time: i64,
    ) -> (Vec<Response>, Effects) {
        let count = writes.len();
        let mut transaction = Transaction::new(self);
        let mut results = Vec::with_capacity(count);
        for write in writes {
            match transaction.write(session, caller, write, time) {
                Ok(result) => results.push(result),
                Err(code) => {
                    transaction.roll_back();
                    results.fill(Response::RolledBack);
                    results.push(Response::Error(code));
                    results.resize(count, Response::Error(ErrorCode::RuntimeInconsistency));
                    return (results, Effects::default());
                }
            }
        }
        (results, transaction.keep())
    }

    pub(crate) fn open_session(&mut self, id: ZkSessionId, session: ZkSession) -> Effects {
        let mut transaction = Transaction::new(self);
        transaction.apply(Change::SessionOpened { id, session });
        transaction.keep()
    }

    /// Ends a session and deletes its ephemeral nodes.
    pub(crate) fn end_session(&mut self, id: ZkSessionId) -> Effects {
        let paths = self.ephemerals(id, "");
        let mut transaction = Transaction::new(self);
        paths.into_iter().for_each(|path| transaction.remove(path));
        transaction.apply(Change::SessionEnded { id });
        transaction.keep()
    }

    /// Deletes the containers that have become empty, and the TTL nodes whose time has passed.
    pub(crate) fn sweep(&mut self, now: i64) -> Effects {
        let is_due = |key: &&NodeKey| self.nodes.get(key).is_some_and(|node| node.is_expired(now));
        let paths: Vec<_> = self.expiring.iter().filter(is_due).map(NodeKey::path).collect();
        let mut transaction = Transaction::new(self);
        paths.into_iter().for_each(|path| transaction.remove(path));
        transaction.keep()
    }
}

/// Changes that have been made to the tree and can still be undone.
struct Transaction<'a> {
    tree: &'a mut Tree,
    zxid: Zxid,
    effects: Effects,
    /// For each change, the node as it was before.
    before: Vec<Option<Box<Node>>>,
    /// What is left of [`AUTH_BYTES`].
    auth_room: usize,
}

impl<'a> Transaction<'a> {
    fn new(tree: &'a mut Tree) -> Self {
        Self {
            zxid: tree.zxid.next(),
            tree,
            effects: Effects::default(),
            before: Vec::new(),
            auth_room: AUTH_BYTES,
        }
    }

    fn keep(self) -> Effects {
        if !self.effects.changes.is_empty() {
            self.tree.zxid = self.zxid;
        }
        self.effects
    }

    fn roll_back(self) {
        for (change, node) in self.effects.changes.iter().zip(self.before).rev() {
            if let Some(key) = change.key() {
                self.tree.replace(key.clone(), node);
            }
        }
    }

    fn write(
        &mut self,
        session: ZkSessionId,
        caller: &Identities,
        write: Write,
        time: i64,
    ) -> Result<Response, ErrorCode> {
        match write {
            Write::Create(create) => self.create(session, caller, create, time),
            Write::Delete { path, version } => {
                if path::is_built_in(&path) {
                    return Err(ErrorCode::BadArguments);
                }
                self.tree.permitted(caller, parent_of(&path)?, Permissions::DELETE)?;
                let node = self.tree.node(&path).ok_or(ErrorCode::NoNode)?;
                next_version(node.version, version)?;
                if node.children > 0 {
                    return Err(ErrorCode::NotEmpty);
                }
                self.remove(path);
                Ok(Response::Deleted)
            }
            Write::SetData { path, data, version } => {
                let node = self.tree.permitted(caller, valid(&path)?, Permissions::WRITE)?;
                let (version, acl) = (next_version(node.version, version)?, node.acl.clone());
                let key = NodeKey::of(&path);
                self.apply(Change::DataSet { key, data, version, mzxid: self.zxid, mtime: time });
                let stat = self.stat(&path);
                self.effects.events.push(NodeEvent { kind: EventKind::DataChanged, path, acl });
                stat
            }
            Write::SetAcl { path, acl, version } => {
                valid(&path)?;
                let acl = Arc::new(Acl::resolve(&acl, caller, &mut self.auth_room)?);
                let node = self.tree.permitted(caller, &path, Permissions::ADMIN)?;
                let aversion = next_version(node.aversion, version)?;
                self.apply(Change::AclSet { key: NodeKey::of(&path), acl, aversion });
                self.stat(&path)
            }
            Write::Check { path, version } => {
                let node = self.tree.permitted(caller, valid(&path)?, Permissions::READ)?;
                next_version(node.version, version).map(|_| Response::Checked)
            }
        }
    }

    fn create(
        &mut self,
        session: ZkSessionId,
        caller: &Identities,
        create: Create,
        time: i64,
    ) -> Result<Response, ErrorCode> {
        let Create { mut path, data, acl, sequential, lifetime, form } = create;
        let kind = match lifetime.ok_or(ErrorCode::BadArguments)? {
            Lifetime::Persistent => NodeKind::Persistent,
            Lifetime::Ephemeral => NodeKind::Ephemeral(session),
            Lifetime::Container => NodeKind::Container,
            Lifetime::Ttl { millis } => NodeKind::Ttl { millis },
        };
        let parent_path = parent_of(&path)?;
        let acl = Acl::resolve(&acl, caller, &mut self.auth_room)?;
        let parent = self.tree.permitted(caller, parent_path, Permissions::CREATE)?;
        // A quota that was stored but not enforced would mislead the operator.
        if parent_path == path::QUOTA {
            return Err(ErrorCode::Unimplemented);
        }
        if sequential {
            path = format!("{path}{:010}", parent.creates);
        }
        if self.tree.node(valid(&path)?).is_some() {
            return Err(ErrorCode::NodeExists);
        }
        if matches!(parent.kind, NodeKind::Ephemeral(_)) {
            return Err(ErrorCode::NoChildrenForEphemerals);
        }
        let acl = self.tree.share(Arc::new(acl));
        let node = Box::new(Node::new(data, acl.clone(), kind, self.zxid, time));
        let stat = (form == CreateForm::WithStat).then(|| node.stat());
        self.apply(Change::Created { key: NodeKey::of(&path), node });
        self.child_came_or_went(NodeEvent { kind: EventKind::Created, path: path.clone(), acl });
        Ok(Response::Created { path, stat })
    }

    /// Deletes a node that has no children.
    fn remove(&mut self, path: String) {
        if let Some(acl) = self.tree.node(&path).map(|node| node.acl.clone()) {
            self.apply(Change::Deleted { key: NodeKey::of(&path) });
            self.child_came_or_went(NodeEvent { kind: EventKind::Deleted, path, acl });
        }
    }

    /// Records a node's creation or deletion as an event, and in its parent.
    fn child_came_or_went(&mut self, event: NodeEvent) {
        let path = path::parent(&event.path).unwrap_or(path::ROOT).to_owned();
        let Some(parent) = self.tree.node(&path) else { return };
        let (creates, children) = match event.kind {
            EventKind::Created => (parent.creates.wrapping_add(1), parent.children + 1),
            _ => (parent.creates, parent.children - 1),
        };
        let (key, acl) = (NodeKey::of(&path), parent.acl.clone());
        self.apply(Change::ChildrenChanged { key, creates, children, pzxid: self.zxid });
        let kind = EventKind::ChildrenChanged;
        self.effects.events.extend([event, NodeEvent { kind, path, acl }]);
    }

    fn apply(&mut self, change: Change) {
        self.before.push(self.tree.apply(change.clone()));
        self.effects.changes.push(change);
    }

    fn stat(&self, path: &str) -> Result<Response, ErrorCode> {
        self.tree.node(path).map(|node| Response::Stat(node.stat())).ok_or(ErrorCode::NoNode)
    }
}

/// The parent of a path that has not been validated yet.
fn parent_of(path: &str) -> Result<&str, ErrorCode> {
    path::parent(path).filter(|_| !path.contains('\0')).ok_or(ErrorCode::BadArguments)
}

fn valid(path: &str) -> Result<&str, ErrorCode> {
    if path::is_valid(path) { Ok(path) } else { Err(ErrorCode::BadArguments) }
}

fn next_version(current: i32, expected: i32) -> Result<i32, ErrorCode> {
    if expected != ANY_VERSION && expected != current {
        return Err(ErrorCode::BadVersion);
    }
    Ok(current.wrapping_add(1))
}
