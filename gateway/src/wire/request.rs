//! Decodes what clients send.

use std::sync::Arc;

use super::{
    jute::{Malformed, Reader},
    records::{AclEntry, Data, Permissions, WatchKind, ZkSessionId, Zxid},
};

/// The numbers of the request types.
pub(super) mod op {
    pub(crate) const ERROR: i32 = -1;
    pub(crate) const CLOSE_SESSION: i32 = -11;
    pub(crate) const CREATE: i32 = 1;
    pub(crate) const DELETE: i32 = 2;
    pub(crate) const EXISTS: i32 = 3;
    pub(crate) const GET_DATA: i32 = 4;
    pub(crate) const SET_DATA: i32 = 5;
    pub(crate) const GET_ACL: i32 = 6;
    pub(crate) const SET_ACL: i32 = 7;
    pub(crate) const GET_CHILDREN: i32 = 8;
    pub(crate) const SYNC: i32 = 9;
    pub(crate) const PING: i32 = 11;
    pub(crate) const GET_CHILDREN2: i32 = 12;
    pub(crate) const CHECK: i32 = 13;
    pub(crate) const MULTI: i32 = 14;
    pub(crate) const CREATE2: i32 = 15;
    pub(crate) const RECONFIG: i32 = 16;
    pub(crate) const CHECK_WATCHES: i32 = 17;
    pub(crate) const REMOVE_WATCHES: i32 = 18;
    pub(crate) const CREATE_CONTAINER: i32 = 19;
    pub(crate) const CREATE_TTL: i32 = 21;
    pub(crate) const MULTI_READ: i32 = 22;
    pub(crate) const AUTH: i32 = 100;
    pub(crate) const SET_WATCHES: i32 = 101;
    pub(crate) const SASL: i32 = 102;
    pub(crate) const GET_EPHEMERALS: i32 = 103;
    pub(crate) const GET_ALL_CHILDREN_NUMBER: i32 = 104;
    pub(crate) const SET_WATCHES2: i32 = 105;
    pub(crate) const ADD_WATCH: i32 = 106;
    pub(crate) const WHO_AM_I: i32 = 107;
}

/// The longest TTL that ZooKeeper can store, in milliseconds.
const MAX_TTL: u64 = (1 << 40) - 1;

/// The first frame of a connection.
pub(crate) struct Connect {
    pub(crate) last_zxid_seen: Zxid,
    pub(crate) timeout_millis: i32,
    /// The session to resume, or `None` for a new one.
    pub(crate) session: Option<ZkSessionId>,
    pub(crate) password: Vec<u8>,
    /// Whether the client sent the optional `readOnly` byte, and so expects one in the reply.
    pub(crate) knows_read_only: bool,
}

/// Every frame after the first.
pub(crate) enum Request {
    Read(Read),
    MultiRead(Vec<Read>),
    Write(Write),
    Multi(Vec<Write>),
    Watch(WatchRequest),
    GetEphemerals { prefix: String },
    Sync { path: String },
    Auth { scheme: String, secret: Vec<u8> },
    WhoAmI,
    Ping,
    Close,
    Reconfig,
    Sasl,
}

/// A read of one node.
#[derive(Debug)]
pub(crate) enum Read {
    Exists { path: String, watch: bool },
    Data { path: String, watch: bool },
    Children { path: String, watch: bool, with_stat: bool },
    DescendantCount { path: String },
    Acl { path: String },
}

/// An operation that a transaction can hold.
#[derive(Debug)]
pub(crate) enum Write {
    Create(Create),
    Delete { path: String, version: i32 },
    SetData { path: String, data: Data, version: i32 },
    SetAcl { path: String, acl: Vec<AclEntry>, version: i32 },
    Check { path: String, version: i32 },
}

#[derive(Debug)]
pub(crate) struct Create {
    pub(crate) path: String,
    pub(crate) data: Data,
    pub(crate) acl: Vec<AclEntry>,
    pub(crate) sequential: bool,
    /// `None` if the flags and the TTL make no valid mode.
    pub(crate) lifetime: Option<Lifetime>,
    pub(crate) form: CreateForm,
}

/// How long a new node is to live.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Persistent,
    Ephemeral,
    Container,
    Ttl { millis: u64 },
}

/// What the reply to a create holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CreateForm {
    PathOnly,
    WithStat,
}

/// A request that only adds, finds or removes watches. A `kind` of `None` means any kind.
pub(crate) enum WatchRequest {
    Add { path: String, kind: WatchKind },
    Check { path: String, kind: Option<WatchKind> },
    Remove { path: String, kind: Option<WatchKind> },
    Set(SetWatches),
}

/// The watches that a client had on its previous connection.
pub(crate) struct SetWatches {
    /// The last transaction that the client has seen.
    pub(crate) seen: Zxid,
    pub(crate) data: Vec<String>,
    /// Data watches on nodes that did not exist.
    pub(crate) absent: Vec<String>,
    pub(crate) children: Vec<String>,
    pub(crate) persistent: Vec<String>,
    pub(crate) recursive: Vec<String>,
}

/// Why a frame is not a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BadRequest {
    UnknownType,
    /// The frame does not have the shape of its type.
    Malformed,
    /// The frame has the right shape, but a number in it means nothing there.
    UnknownValue,
}

impl From<Malformed> for BadRequest {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl Connect {
    pub(crate) fn decode(frame: &[u8]) -> Result<Self, BadRequest> {
        let mut from = Reader(frame);
        let _protocol_version = from.int()?;
        Ok(Self {
            last_zxid_seen: Zxid(from.long()?),
            timeout_millis: from.int()?,
            session: Some(from.long()?).filter(|&id| id != 0).map(ZkSessionId),
            password: from.buffer()?.unwrap_or_default().to_vec(),
            knows_read_only: from.bool().is_ok(),
        })
    }
}

impl Request {
    /// Returns the xid, which the reply must repeat, and the request. Returns `None` if the frame is
    /// too short to have a header.
    pub(crate) fn decode(frame: &[u8]) -> Option<(i32, Result<Self, BadRequest>)> {
        let mut from = Reader(frame);
        let (xid, op) = (from.int().ok()?, from.int().ok()?);
        Some((xid, request(op, &mut from)))
    }
}

fn request(op: i32, from: &mut Reader<'_>) -> Result<Request, BadRequest> {
    Ok(match op {
        op::PING => Request::Ping,
        op::CLOSE_SESSION => Request::Close,
        op::WHO_AM_I => Request::WhoAmI,
        op::RECONFIG => Request::Reconfig,
        op::SASL => Request::Sasl,
        op::SYNC => Request::Sync { path: from.string()? },
        op::GET_EPHEMERALS => Request::GetEphemerals { prefix: from.string()? },
        op::AUTH => {
            let _unused_type = from.int()?;
            let scheme = from.string()?;
            Request::Auth { scheme, secret: from.buffer()?.unwrap_or_default().to_vec() }
        }
        op::EXISTS => Request::Read(Read::Exists { path: from.string()?, watch: from.bool()? }),
        op::GET_DATA => Request::Read(Read::Data { path: from.string()?, watch: from.bool()? }),
        op::GET_CHILDREN | op::GET_CHILDREN2 => Request::Read(Read::Children {
            path: from.string()?,
            watch: from.bool()?,
            with_stat: op == op::GET_CHILDREN2,
        }),
        op::GET_ACL => Request::Read(Read::Acl { path: from.string()? }),
        op::GET_ALL_CHILDREN_NUMBER => {
            Request::Read(Read::DescendantCount { path: from.string()? })
        }
        op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => {
            Request::Write(Write::Create(create(op, from, false)?))
        }
        op::DELETE | op::SET_DATA => Request::Write(multi_write(op, from)?),
        op::SET_ACL => Request::Write(Write::SetAcl {
            path: from.string()?,
            acl: from.list(acl_entry)?,
            version: from.int()?,
        }),
        op::MULTI => Request::Multi(operations(from, multi_write)?),
        op::MULTI_READ => Request::MultiRead(operations(from, multi_read)?),
        op::ADD_WATCH => {
            let path = from.string()?;
            let kind = match from.int()? {
                0 => WatchKind::Persistent,
                1 => WatchKind::Recursive,
                _ => return Err(BadRequest::UnknownValue),
            };
            Request::Watch(WatchRequest::Add { path, kind })
        }
        op::CHECK_WATCHES => {
            Request::Watch(WatchRequest::Check { path: from.string()?, kind: watch_kind(from)? })
        }
        op::REMOVE_WATCHES => {
            Request::Watch(WatchRequest::Remove { path: from.string()?, kind: watch_kind(from)? })
        }
        op::SET_WATCHES | op::SET_WATCHES2 => {
            let seen = Zxid(from.long()?);
            let mut paths = |sent| if sent { from.list(Reader::string) } else { Ok(Vec::new()) };
            Request::Watch(WatchRequest::Set(SetWatches {
                seen,
                data: paths(true)?,
                absent: paths(true)?,
                children: paths(true)?,
                persistent: paths(op == op::SET_WATCHES2)?,
                recursive: paths(op == op::SET_WATCHES2)?,
            }))
        }
        _ => return Err(BadRequest::UnknownType),
    })
}

fn operations<T>(
    from: &mut Reader<'_>,
    operation: fn(i32, &mut Reader<'_>) -> Result<T, BadRequest>,
) -> Result<Vec<T>, BadRequest> {
    let mut all = Vec::new();
    loop {
        let (op, done, _unused_error) = (from.int()?, from.bool()?, from.int()?);
        if done {
            return Ok(all);
        }
        all.push(operation(op, from)?);
    }
}

fn multi_write(op: i32, from: &mut Reader<'_>) -> Result<Write, BadRequest> {
    Ok(match op {
        op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => {
            Write::Create(create(op, from, true)?)
        }
        op::DELETE => Write::Delete { path: from.string()?, version: from.int()? },
        op::CHECK => Write::Check { path: from.string()?, version: from.int()? },
        op::SET_DATA => {
            Write::SetData { path: from.string()?, data: data(from)?, version: from.int()? }
        }
        _ => return Err(BadRequest::UnknownValue),
    })
}

/// ZooKeeper ignores the watch flag of a read in a multi-read.
fn multi_read(op: i32, from: &mut Reader<'_>) -> Result<Read, BadRequest> {
    if op != op::GET_DATA && op != op::GET_CHILDREN {
        return Err(BadRequest::UnknownValue);
    }
    let (path, _watch) = (from.string()?, from.bool()?);
    Ok(match op {
        op::GET_DATA => Read::Data { path, watch: false },
        _ => Read::Children { path, watch: false, with_stat: false },
    })
}

fn create(op: i32, from: &mut Reader<'_>, in_multi: bool) -> Result<Create, BadRequest> {
    let (path, data, acl, flags) =
        (from.string()?, data(from)?, from.list(acl_entry)?, from.int()?);
    let ttl = if op == op::CREATE_TTL { Some(from.long()?) } else { None };
    // In a multi, ZooKeeper refuses the whole request for flags that need a missing TTL or mean
    // nothing. But it takes a create with a TTL that its flags do not need as a plain one.
    let (op, ttl) = match (flags, ttl) {
        (..0 | 5.., None) if in_multi => return Err(BadRequest::UnknownValue),
        (..5 | 7.., Some(_)) if in_multi => (op::CREATE, None),
        _ => (op, ttl),
    };
    // Alone, the request's type makes a node a container. In a multi, its flags do so too.
    let lifetime = match (flags, ttl) {
        (5 | 6, Some(ttl)) => u64::try_from(ttl)
            .ok()
            .filter(|millis| (1..=MAX_TTL).contains(millis))
            .map(|millis| Lifetime::Ttl { millis }),
        (0..=4, None) if op == op::CREATE_CONTAINER => Some(Lifetime::Container),
        (4, None) if in_multi => Some(Lifetime::Container),
        (0 | 2 | 4, None) => Some(Lifetime::Persistent),
        (1 | 3, None) => Some(Lifetime::Ephemeral),
        _ => None,
    };
    let form = if op == op::CREATE && lifetime != Some(Lifetime::Container) {
        CreateForm::PathOnly
    } else {
        CreateForm::WithStat
    };
    Ok(Create { path, data, acl, sequential: matches!(flags, 2 | 3 | 6), lifetime, form })
}

fn data(from: &mut Reader<'_>) -> Result<Data, Malformed> {
    Ok(from.buffer()?.map(Arc::from))
}

fn acl_entry(from: &mut Reader<'_>) -> Result<AclEntry, Malformed> {
    let permissions = Permissions(from.int()?);
    Ok(AclEntry { permissions, scheme: from.string()?, id: from.string()? })
}

fn watch_kind(from: &mut Reader<'_>) -> Result<Option<WatchKind>, BadRequest> {
    Ok(match from.int()? {
        1 => Some(WatchKind::Children),
        2 => Some(WatchKind::Data),
        3 => None,
        4 => Some(WatchKind::Persistent),
        5 => Some(WatchKind::Recursive),
        _ => return Err(BadRequest::UnknownValue),
    })
}
