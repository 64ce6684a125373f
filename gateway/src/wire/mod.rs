//! ZooKeeper's client protocol: its frames and records. This module knows nothing of the tree.

mod jute;
mod records;
mod request;
mod response;

pub(crate) use self::{
    records::{
        AclEntry, Data, ErrorCode, EventKind, Password, Permissions, Stat, WatchKind, ZkSessionId,
        Zxid,
    },
    request::{
        BadRequest, Connect, Create, CreateForm, Lifetime, Read, Request, SetWatches, WatchRequest,
        Write,
    },
    response::{Response, put_connected, put_event, put_reply},
};

/// The size of the length that comes before each frame.
pub(crate) const LENGTH_BYTES: usize = 4;

/// The longest request that ZooKeeper accepts, without the length before it.
pub(crate) const MAX_REQUEST_BYTES: usize = 0xf_ffff;
