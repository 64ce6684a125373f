//! One node, and the changes that can be made to nodes and sessions.
//!
//! These types are stored with `postcard`, so the order of their fields and variants is part of the
//! stored format.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{access::Acl, path::NodeKey};
use crate::wire::{Data, Password, Stat, ZkSessionId, Zxid};

/// A znode. Times are milliseconds since the Unix epoch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node {
    #[serde(with = "as_bytes")]
    pub(crate) data: Data,
    pub(crate) acl: Arc<Acl>,
    pub(crate) kind: NodeKind,
    pub(crate) czxid: Zxid,
    pub(crate) mzxid: Zxid,
    pub(crate) pzxid: Zxid,
    pub(crate) ctime: i64,
    pub(crate) mtime: i64,
    pub(crate) version: i32,
    pub(crate) aversion: i32,
    /// How many children were ever created. It is the next sequence number.
    pub(crate) creates: i32,
    pub(crate) children: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NodeKind {
    Persistent,
    Ephemeral(ZkSessionId),
    Container,
    Ttl { millis: u64 },
}

/// What is stored about a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ZkSession {
    pub(crate) timeout: Duration,
    pub(crate) password: Password,
}

/// One step of a transaction. It records the resulting state and never a difference, so it can be
/// replayed onto a checkpoint that already has it, or has later changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    Created {
        key: NodeKey,
        node: Box<Node>,
    },
    Deleted {
        key: NodeKey,
    },
    DataSet {
        key: NodeKey,
        #[serde(with = "as_bytes")]
        data: Data,
        version: i32,
        mzxid: Zxid,
        mtime: i64,
    },
    AclSet {
        key: NodeKey,
        acl: Arc<Acl>,
        aversion: i32,
    },
    ChildrenChanged {
        key: NodeKey,
        creates: i32,
        children: i32,
        pzxid: Zxid,
    },
    SessionOpened {
        id: ZkSessionId,
        session: ZkSession,
    },
    SessionEnded {
        id: ZkSessionId,
    },
}

impl Node {
    pub(crate) fn new(data: Data, acl: Arc<Acl>, kind: NodeKind, zxid: Zxid, time: i64) -> Self {
        Self {
            data,
            acl,
            kind,
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time,
            mtime: time,
            version: 0,
            aversion: 0,
            creates: 0,
            children: 0,
        }
    }

    pub(crate) fn stat(&self) -> Stat {
        Stat {
            czxid: self.czxid,
            mzxid: self.mzxid,
            ctime: self.ctime,
            mtime: self.mtime,
            version: self.version,
            // Creates plus deletes, where the deletes are the creates that are no longer there.
            cversion: self.creates.wrapping_mul(2).wrapping_sub(self.children),
            aversion: self.aversion,
            ephemeral_owner: match self.kind {
                NodeKind::Ephemeral(owner) => Some(owner),
                _ => None,
            },
            data_length: self.data_length(),
            num_children: self.children,
            pzxid: self.pzxid,
        }
    }

    pub(crate) fn data_length(&self) -> usize {
        self.data.as_ref().map_or(0, |data| data.len())
    }

    /// Whether this is a container or a TTL node that is due to be deleted.
    pub(super) fn is_expired(&self, now: i64) -> bool {
        self.children == 0
            && match self.kind {
                NodeKind::Container => self.creates != 0,
                NodeKind::Ttl { millis } => self.mtime.saturating_add_unsigned(millis) < now,
                NodeKind::Persistent | NodeKind::Ephemeral(_) => false,
            }
    }
}

impl Change {
    /// The node that it changes, if it changes one.
    pub(crate) fn key(&self) -> Option<&NodeKey> {
        match self {
            Self::Created { key, .. }
            | Self::Deleted { key }
            | Self::DataSet { key, .. }
            | Self::AclSet { key, .. }
            | Self::ChildrenChanged { key, .. } => Some(key),
            Self::SessionOpened { .. } | Self::SessionEnded { .. } => None,
        }
    }
}

/// Encodes a node's data in one piece. Serde would otherwise visit each byte.
mod as_bytes {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::wire::Data;

    pub(super) fn serialize<S: Serializer>(data: &Data, to: S) -> Result<S::Ok, S::Error> {
        data.as_deref().map(serde_bytes::Bytes::new).serialize(to)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Data, D::Error> {
        Ok(Option::<&[u8]>::deserialize(from)?.map(Into::into))
    }
}
