//! Requests, valid or not, and their bytes.

use super::jute::{Put, record};

/// The flags of a create.
pub mod flags {
    pub const PERSISTENT: i32 = 0;
    pub const EPHEMERAL: i32 = 1;
    pub const SEQUENTIAL: i32 = 2;
    pub const EPHEMERAL_SEQUENTIAL: i32 = 3;
    pub const CONTAINER: i32 = 4;
    pub const TTL: i32 = 5;
    pub const TTL_SEQUENTIAL: i32 = 6;
}

/// The bits of an ACL's entry.
pub mod permissions {
    pub const READ: i32 = 1;
    pub const WRITE: i32 = 2;
    pub const CREATE: i32 = 4;
    pub const ALL: i32 = 31;
}

/// The modes of `addWatch`.
pub mod watch_mode {
    pub const PERSISTENT: i32 = 0;
    pub const RECURSIVE: i32 = 1;
}

/// Which watches `checkWatches` and `removeWatches` mean.
pub mod watch_type {
    pub const CHILDREN: i32 = 1;
    pub const DATA: i32 = 2;
    pub const ANY: i32 = 3;
    pub const PERSISTENT: i32 = 4;
    pub const RECURSIVE: i32 = 5;
}

/// The type of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    Create = 1,
    Delete = 2,
    Exists = 3,
    GetData = 4,
    SetData = 5,
    GetAcl = 6,
    SetAcl = 7,
    GetChildren = 8,
    Sync = 9,
    Ping = 11,
    GetChildren2 = 12,
    Check = 13,
    Multi = 14,
    Create2 = 15,
    Reconfig = 16,
    CheckWatches = 17,
    RemoveWatches = 18,
    CreateContainer = 19,
    CreateTtl = 21,
    MultiRead = 22,
    Auth = 100,
    SetWatches = 101,
    Sasl = 102,
    GetEphemerals = 103,
    GetAllChildrenNumber = 104,
    SetWatches2 = 105,
    AddWatch = 106,
    WhoAmI = 107,
    Close = -11,
    /// No release of ZooKeeper has this one.
    Unknown = 999,
}

/// One entry of an ACL. kazoo sends an empty id as null.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub permissions: i32,
    pub scheme: String,
    pub id: Option<String>,
}

impl Acl {
    pub fn new(permissions: i32, scheme: &str, id: &str) -> Self {
        Self { permissions, scheme: scheme.into(), id: Some(id.into()) }
    }

    pub fn anyone(permissions: i32) -> Self {
        Self::new(permissions, "world", "anyone")
    }
}

impl Put for Acl {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(record(&[&self.permissions, &self.scheme, &self.id]));
    }
}

/// Any of the four requests that create a node. Only [`Op::CreateTtl`] sends `ttl`.
#[derive(Debug, Clone)]
pub struct Create {
    pub op: Op,
    pub path: String,
    pub data: Option<Vec<u8>>,
    pub acl: Option<Vec<Acl>>,
    pub flags: i32,
    pub ttl: i64,
}

impl Create {
    /// An empty node that is open to all, with the request type that suits the flags.
    pub fn new(path: &str, flags: i32) -> Self {
        let op = match flags {
            flags::CONTAINER => Op::CreateContainer,
            flags::TTL | flags::TTL_SEQUENTIAL => Op::CreateTtl,
            _ => Op::Create2,
        };
        let acl = Some(vec![Acl::anyone(permissions::ALL)]);
        Self { op, path: path.into(), data: Some(Vec::new()), acl, flags, ttl: -1 }
    }

    /// Whether ZooKeeper 3.9.3 refuses a whole multi with this create in it as malformed.
    pub fn has_malformed_flags_for_multi(&self) -> bool {
        self.op != Op::CreateTtl && !(flags::PERSISTENT..=flags::CONTAINER).contains(&self.flags)
    }
}

/// The watches that a client sets again after a reconnect.
#[derive(Debug, Clone, Default)]
pub struct WatchLists {
    pub data: Vec<String>,
    pub exist: Vec<String>,
    pub children: Vec<String>,
    pub persistent: Vec<String>,
    pub recursive: Vec<String>,
}

#[derive(Debug, Clone)]
pub enum Request {
    Create(Create),
    Delete {
        path: String,
        version: i32,
    },
    Check {
        path: String,
        version: i32,
    },
    SetData {
        path: String,
        data: Option<Vec<u8>>,
        version: i32,
    },
    SetAcl {
        path: String,
        acl: Option<Vec<Acl>>,
        version: i32,
    },
    /// `exists`, `getData`, and both forms of `getChildren`.
    Read {
        op: Op,
        path: String,
        watch: bool,
    },
    GetAcl(String),
    GetAllChildrenNumber(String),
    GetEphemerals(Option<String>),
    Sync(String),
    Multi(Vec<Request>),
    MultiRead(Vec<Request>),
    AddWatch {
        path: String,
        mode: i32,
    },
    CheckWatches {
        path: String,
        watch_type: i32,
    },
    RemoveWatches {
        path: String,
        watch_type: i32,
    },
    /// Only [`Op::SetWatches2`] sends the persistent and recursive watches.
    SetWatches {
        op: Op,
        seen_zxid: i64,
        lists: WatchLists,
    },
    Auth {
        scheme: String,
        credentials: Vec<u8>,
    },
    WhoAmI,
    Ping,
    Close,
    Sasl(Vec<u8>),
    Reconfig {
        joining: String,
    },
    /// Any bytes as the body.
    Raw(Op, Vec<u8>),
}

impl Request {
    pub fn create(path: &str, flags: i32) -> Self {
        Self::Create(Create::new(path, flags))
    }

    /// A persistent node with one entry in its ACL.
    pub fn create_with_acl(path: &str, entry: Acl) -> Self {
        Self::Create(Create { acl: Some(vec![entry]), ..Create::new(path, flags::PERSISTENT) })
    }

    pub fn delete(path: &str) -> Self {
        Self::Delete { path: path.into(), version: -1 }
    }

    pub fn set(path: &str, data: impl Into<Vec<u8>>) -> Self {
        Self::SetData { path: path.into(), data: Some(data.into()), version: -1 }
    }

    pub fn read(op: Op, path: &str) -> Self {
        Self::Read { op, path: path.into(), watch: false }
    }

    pub fn watch(op: Op, path: &str) -> Self {
        Self::Read { op, path: path.into(), watch: true }
    }

    pub fn add_watch(path: &str, mode: i32) -> Self {
        Self::AddWatch { path: path.into(), mode }
    }

    pub fn op(&self) -> Op {
        match self {
            Self::Create(Create { op, .. })
            | Self::Read { op, .. }
            | Self::SetWatches { op, .. }
            | Self::Raw(op, _) => *op,
            Self::Delete { .. } => Op::Delete,
            Self::Check { .. } => Op::Check,
            Self::SetData { .. } => Op::SetData,
            Self::SetAcl { .. } => Op::SetAcl,
            Self::GetAcl(_) => Op::GetAcl,
            Self::GetAllChildrenNumber(_) => Op::GetAllChildrenNumber,
            Self::GetEphemerals(_) => Op::GetEphemerals,
            Self::Sync(_) => Op::Sync,
            Self::Multi(_) => Op::Multi,
            Self::MultiRead(_) => Op::MultiRead,
            Self::AddWatch { .. } => Op::AddWatch,
            Self::CheckWatches { .. } => Op::CheckWatches,
            Self::RemoveWatches { .. } => Op::RemoveWatches,
            Self::Auth { .. } => Op::Auth,
            Self::WhoAmI => Op::WhoAmI,
            Self::Ping => Op::Ping,
            Self::Close => Op::Close,
            Self::Sasl(_) => Op::Sasl,
            Self::Reconfig { .. } => Op::Reconfig,
        }
    }

    /// The header and the body, without the frame's length.
    pub fn encode(&self, xid: i32) -> Vec<u8> {
        [record(&[&xid, &(self.op() as i32)]), self.body()].concat()
    }

    pub fn body(&self) -> Vec<u8> {
        match self {
            Self::Create(Create { op: Op::CreateTtl, path, data, acl, flags, ttl }) => {
                record(&[path, data, acl, flags, ttl])
            }
            Self::Create(Create { path, data, acl, flags, .. }) => {
                record(&[path, data, acl, flags])
            }
            Self::Delete { path, version: number }
            | Self::Check { path, version: number }
            | Self::AddWatch { path, mode: number }
            | Self::CheckWatches { path, watch_type: number }
            | Self::RemoveWatches { path, watch_type: number } => record(&[path, number]),
            Self::SetData { path, data, version } => record(&[path, data, version]),
            Self::SetAcl { path, acl, version } => record(&[path, acl, version]),
            Self::Read { path, watch, .. } => record(&[path, watch]),
            Self::GetAcl(path) | Self::GetAllChildrenNumber(path) | Self::Sync(path) => {
                record(&[path])
            }
            Self::GetEphemerals(prefix) => record(&[prefix]),
            Self::Multi(parts) | Self::MultiRead(parts) => {
                let header = |op: i32, is_last: bool| record(&[&op, &is_last, &-1_i32]);
                let parts = parts.iter().flat_map(|it| [header(it.op() as i32, false), it.body()]);
                parts.chain([header(-1, true)]).collect::<Vec<_>>().concat()
            }
            Self::SetWatches { op, seen_zxid, lists } => {
                let WatchLists { data, exist, children, persistent, recursive } = lists;
                match op {
                    Op::SetWatches => record(&[seen_zxid, data, exist, children]),
                    _ => record(&[seen_zxid, data, exist, children, persistent, recursive]),
                }
            }
            Self::Auth { scheme, credentials } => record(&[&0_i32, scheme, credentials]),
            Self::WhoAmI | Self::Ping | Self::Close => Vec::new(),
            Self::Sasl(token) => record(&[token]),
            Self::Reconfig { joining } => {
                record(&[joining, &None::<String>, &None::<String>, &-1_i64])
            }
            Self::Raw(_, body) => body.clone(),
        }
    }
}
