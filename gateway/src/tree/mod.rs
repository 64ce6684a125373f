//! Nodes, sessions and ACLs, as a state machine with no I/O. A write gives an error or a list of
//! changes.

mod access;
mod node;
pub(crate) mod path;
mod reads;
mod transaction;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use rollkeep::{Error, ErrorKind, Result};

pub use self::access::Account;
#[cfg(feature = "copy")]
pub(crate) use self::access::is_supported;
pub(crate) use self::{
    access::{Acl, Identities},
    node::{Change, Node, NodeKind, ZkSession},
    path::NodeKey,
    transaction::Effects,
};
use crate::wire::{Permissions, ZkSessionId, Zxid};

/// All that the gateway stores.
#[derive(Debug, Default)]
pub(crate) struct Tree {
    nodes: BTreeMap<NodeKey, Box<Node>>,
    sessions: BTreeMap<ZkSessionId, ZkSession>,
    zxid: Zxid,
    /// The ephemeral nodes of each session that has any.
    ephemerals: HashMap<ZkSessionId, BTreeSet<NodeKey>>,
    /// The containers and the TTL nodes.
    expiring: BTreeSet<NodeKey>,
    /// The bytes of all paths and data.
    bytes: usize,
    /// One copy of each ACL, which all the nodes with that ACL share.
    acls: HashSet<Arc<Acl>>,
    /// The number of ACLs at which the unused ones are dropped.
    acl_limit: usize,
}

impl Tree {
    /// The tree of a new ZooKeeper: the root, `/zookeeper` and its two children.
    pub(crate) fn new() -> Self {
        let mut tree = Self::default();
        for (path, permissions, children, aversion) in [
            (path::ROOT, Permissions::ALL, 1, 0),
            (path::SYSTEM, Permissions::ALL, 2, 0),
            (path::QUOTA, Permissions::ALL, 0, 0),
            (path::CONFIG, Permissions::READ, 0, -1),
        ] {
            let acl = Arc::new(Acl::world(permissions));
            let empty = Node::new(Some(Arc::default()), acl, NodeKind::Persistent, Zxid(0), 0);
            tree.replace(NodeKey::of(path), Some(Box::new(Node { children, aversion, ..empty })));
        }
        tree
    }

    /// A new tree with these nodes added. They replace built-in nodes with the same path. Their
    /// counts of children are set to match. Fails if a path is invalid or has no parent.
    #[cfg(feature = "copy")]
    pub(crate) fn from_nodes(
        nodes: impl IntoIterator<Item = (String, Node)>,
        zxid: Zxid,
    ) -> Result<Self> {
        let mut tree = Self { zxid, ..Self::new() };
        for (path, node) in nodes {
            if !path::is_valid(&path) {
                let message = format!("{path:?} is not a valid ZooKeeper path");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            tree.apply(Change::Created { key: NodeKey::of(&path), node: Box::new(node) });
        }
        let counts = tree.count_children();
        for (key, node) in &mut tree.nodes {
            node.children = counts.get(key).copied().unwrap_or(0);
        }
        tree.check().map(|()| tree)
    }

    /// The last transaction.
    pub(crate) fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// Raises the zxid to at least this one.
    pub(crate) fn raise_zxid(&mut self, zxid: Zxid) {
        self.zxid = self.zxid.max(zxid);
    }

    pub(crate) fn node(&self, path: &str) -> Option<&Node> {
        self.nodes.get(&NodeKey::of(path)).map(Box::as_ref)
    }

    /// Every node with its path. A parent comes before its children.
    #[cfg(feature = "copy")]
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (String, &Node)> {
        self.nodes.iter().map(|(key, node)| (key.path(), node.as_ref()))
    }

    /// The nodes from this key on, in the order of their keys.
    pub(crate) fn nodes_from(&self, first: &NodeKey) -> impl Iterator<Item = (&NodeKey, &Node)> {
        self.nodes.range(first..).map(|(key, node)| (key, node.as_ref()))
    }

    pub(crate) fn sessions(&self) -> &BTreeMap<ZkSessionId, ZkSession> {
        &self.sessions
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn ephemeral_count(&self) -> usize {
        self.ephemerals.values().map(BTreeSet::len).sum()
    }

    /// The bytes of all paths and data.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes a change without checking it, and returns the node as it was. A change to a node
    /// that does not exist is skipped: in a replay, the checkpoint may already lack a node that a
    /// later change deletes.
    pub(crate) fn apply(&mut self, change: Change) -> Option<Box<Node>> {
        match change {
            Change::Created { key, mut node } => {
                node.acl = self.share(node.acl);
                self.replace(key, Some(node))
            }
            Change::Deleted { key } => self.replace(key, None),
            Change::DataSet { key, data, version, mzxid, mtime } => {
                self.update(key, |old| Node { data, version, mzxid, mtime, ..old })
            }
            Change::AclSet { key, acl, aversion } => {
                let acl = self.share(acl);
                self.update(key, |old| Node { acl, aversion, ..old })
            }
            Change::ChildrenChanged { key, creates, children, pzxid } => {
                self.update(key, |old| Node { creates, children, pzxid, ..old })
            }
            Change::SessionOpened { id, session } => {
                self.sessions.insert(id, session);
                None
            }
            Change::SessionEnded { id } => {
                self.sessions.remove(&id);
                None
            }
        }
    }

    /// Checks that a loaded tree is whole: each node has its parent and all its children, and each
    /// ephemeral node has its session.
    pub(crate) fn check(&self) -> Result<()> {
        let broken = |what: String| Err(Error::new(ErrorKind::Decode, what));
        let mut counts = self.count_children();
        for (key, node) in &self.nodes {
            let (expected, found) = (node.children, counts.remove(key).unwrap_or(0));
            if expected != found {
                let path = key.path();
                return broken(format!("{path:?} should have {expected} children, not {found}"));
            }
        }
        if let Some(key) = counts.keys().next() {
            return broken(format!("{:?} is missing, but has children", key.path()));
        }
        match self.ephemerals.keys().find(|owner| !self.sessions.contains_key(owner)) {
            Some(owner) => broken(format!("the session {owner} is missing, but has nodes")),
            None => Ok(()),
        }
    }

    /// The number of children of each node that has any.
    fn count_children(&self) -> BTreeMap<NodeKey, i32> {
        let mut counts: Vec<(&str, i32)> = Vec::new();
        for parent in self.nodes.keys().filter_map(NodeKey::parent_path) {
            match counts.last_mut() {
                Some((last, count)) if *last == parent => *count += 1,
                _ => counts.push((parent, 1)),
            }
        }
        counts.into_iter().map(|(parent, count)| (NodeKey::of(parent), count)).collect()
    }

    fn update(&mut self, key: NodeKey, new: impl FnOnce(Node) -> Node) -> Option<Box<Node>> {
        let node = new(Node::clone(self.nodes.get(&key)?));
        self.replace(key, Some(Box::new(node)))
    }

    /// Sets or removes a node, and returns the old one. Every change of a node goes through here,
    /// so that the indexes stay right.
    fn replace(&mut self, key: NodeKey, new: Option<Box<Node>>) -> Option<Box<Node>> {
        let size = |node: &Node| key.len() + node.data_length();
        let (new_kind, new_size) = new.as_deref().map(|node| (node.kind, size(node))).unzip();
        let old = match new {
            Some(node) => self.nodes.insert(key.clone(), node),
            None => self.nodes.remove(&key),
        };
        let (old_kind, old_size) = old.as_deref().map(|node| (node.kind, size(node))).unzip();
        self.bytes = self.bytes + new_size.unwrap_or(0) - old_size.unwrap_or(0);
        if old_kind != new_kind {
            old_kind.inspect(|&kind| self.remove_from_index(&key, kind));
            new_kind.inspect(|&kind| self.add_to_index(key, kind));
        }
        old
    }

    fn add_to_index(&mut self, key: NodeKey, kind: NodeKind) {
        match kind {
            NodeKind::Persistent => return,
            NodeKind::Ephemeral(owner) => self.ephemerals.entry(owner).or_default(),
            NodeKind::Container | NodeKind::Ttl { .. } => &mut self.expiring,
        }
        .insert(key);
    }

    fn remove_from_index(&mut self, key: &NodeKey, kind: NodeKind) {
        match kind {
            NodeKind::Persistent => {}
            NodeKind::Ephemeral(owner) => {
                let owned = self.ephemerals.entry(owner).or_default();
                owned.remove(key);
                if owned.is_empty() {
                    self.ephemerals.remove(&owner);
                }
            }
            NodeKind::Container | NodeKind::Ttl { .. } => {
                self.expiring.remove(key);
            }
        }
    }

    fn share(&mut self, acl: Arc<Acl>) -> Arc<Acl> {
        if let Some(shared) = self.acls.get(&acl) {
            return shared.clone();
        }
        if self.acls.len() >= self.acl_limit {
            self.acls.retain(|acl| Arc::strong_count(acl) > 1);
            self.acl_limit = 2 * self.acls.len() + 16;
        }
        self.acls.insert(acl.clone());
        acl
    }
}
