//! The values that requests and responses share.
//!
//! The types that derive `Serialize` are part of the stored format.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// A node's content. ZooKeeper tells null from empty.
pub(crate) type Data = Option<Arc<[u8]>>;

/// The number of a transaction. Each change of the tree or the sessions has a higher one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Zxid(pub(crate) i64);

impl Zxid {
    /// What ZooKeeper sends where there is no transaction to name.
    pub(crate) const NONE: Self = Self(-1);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Zxid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The id of a ZooKeeper client's session with the gateway.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ZkSessionId(pub(crate) i64);

impl fmt::Display for ZkSessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The secret with which a client resumes its session.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Password(pub(crate) [u8; 16]);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// What a client is told about a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stat {
    pub(crate) czxid: Zxid,
    pub(crate) mzxid: Zxid,
    pub(crate) ctime: i64,
    pub(crate) mtime: i64,
    pub(crate) version: i32,
    pub(crate) cversion: i32,
    pub(crate) aversion: i32,
    pub(crate) ephemeral_owner: Option<ZkSessionId>,
    pub(crate) data_length: usize,
    pub(crate) num_children: i32,
    pub(crate) pzxid: Zxid,
}

/// A set of rights on a node, as bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Permissions(pub(crate) i32);

impl Permissions {
    pub(crate) const READ: Self = Self(1);
    pub(crate) const WRITE: Self = Self(2);
    pub(crate) const CREATE: Self = Self(4);
    pub(crate) const DELETE: Self = Self(8);
    pub(crate) const ADMIN: Self = Self(16);
    pub(crate) const READ_OR_ADMIN: Self = Self(Self::READ.0 | Self::ADMIN.0);
    pub(crate) const ALL: Self = Self(31);

    pub(crate) fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// One line of an access control list: who has which rights.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AclEntry {
    pub(crate) permissions: Permissions,
    pub(crate) scheme: String,
    pub(crate) id: String,
}

/// The errors that the gateway answers with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum ErrorCode {
    /// An operation of a multi that was not tried, because an earlier one failed.
    RuntimeInconsistency = -2,
    Marshalling = -5,
    Unimplemented = -6,
    BadArguments = -8,
    NoNode = -101,
    NoAuth = -102,
    BadVersion = -103,
    NoChildrenForEphemerals = -108,
    NodeExists = -110,
    NotEmpty = -111,
    InvalidAcl = -114,
    AuthFailed = -115,
    NoWatcher = -121,
    ReconfigDisabled = -123,
    /// ZooKeeper names this after SASL, and uses it for every scheme that it can require.
    AuthenticationRequired = -124,
}

/// What happened to a watched node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum EventKind {
    Created = 1,
    Deleted = 2,
    DataChanged = 3,
    ChildrenChanged = 4,
}

/// The kinds of watch that a connection can have on a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WatchKind {
    /// Fires once, when the node is created, set or deleted.
    Data,
    /// Fires once, when a child comes or goes, or the node is deleted.
    Children,
    /// Fires on every event of the two kinds above.
    Persistent,
    /// Fires whenever the node or a descendant is created, set or deleted.
    Recursive,
}
