//! Every known difference between the gateway and the ZooKeeper that it is compared with.
//!
//! From any release:
//! - The gateway spends no zxid on a write that changes nothing. `mapping` allows for that.
//! - The gateway may close the connection after a malformed request. The comparison reconnects.
//! - ZooKeeper expands an `auth` entry of an ACL in the order of a hash table.
//! - ZooKeeper judges a write by a node's old ACL while a `setACL` of that node is in flight.
//! - ZooKeeper counts the root among the descendants of the empty path.
//! - ZooKeeper repeats a path with a character above U+FFFF, which no node has, as invalid UTF-8.
//! - ZooKeeper's reply to an unknown type of request has no zxid.
//! - To 3.9.3 a null ACL makes a multi malformed. To the gateway, as to 3.8, it is an invalid ACL.
//!
//! The gateway follows 3.9.3. Debian 12 has 3.8.0, with the later fix that hides events from a
//! client without READ. The `since_3_8` tests cover what cannot be compared with it:
//! - `exists` needs no READ.
//! - A connection has one mode of watch on a path, and a new mode replaces it.
//! - `checkWatches` also finds the watches of other connections.
//! - `checkWatches` can throw on a watched path with no leading slash, as it looks for its parent.
//!   On the empty path it finds no watch.
//! - The watch types "persistent" and "recursive" are unknown. "Data" and "children" include them.
//! - An event has no zxid.
//! - In a multi only the flags decide the type of a create's result, and bad flags are not malformed.
//! - A `check` is accepted outside a multi.

use anyhow::{Result, bail};

use super::Pair;
use crate::client::{
    Acl, Body, Code, Create, Event, Op, Reply, Request, flags, watch_mode, watch_type,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    V3_8,
    V3_9,
}

/// Whether no request may be pipelined behind this one.
pub fn must_end_batch(request: &Request) -> bool {
    matches!(request, Request::SetAcl { .. })
}

impl Release {
    /// From the answer to `srvr`.
    pub fn of(status: &str) -> Result<Self> {
        match status.lines().next().unwrap_or_default() {
            line if line.contains("version: 3.8.") => Ok(Self::V3_8),
            line if line.contains("version: 3.9.") => Ok(Self::V3_9),
            line => bail!("the differences from {line:?} are not known"),
        }
    }

    /// As much of the request as this release and the gateway are meant to agree on.
    pub fn comparable(self, client: usize, mut request: Request) -> Option<Request> {
        let is_repeated_well = |path: &String| path.chars().all(|it| it <= '\u{ffff}');
        if let Request::SetWatches { lists, .. } = &mut request {
            lists.data.retain(is_repeated_well);
            lists.children.retain(is_repeated_well);
        }
        let lacks_acl = |part: &Request| matches!(part, Request::Create(Create { acl: None, .. }));
        match (self, &request) {
            (_, Request::GetAllChildrenNumber(path)) if path.is_empty() => None,
            (_, Request::Sync(path)) if !is_repeated_well(path) => None,
            (Self::V3_9, Request::Multi(parts)) if parts.iter().any(lacks_acl) => None,
            (Self::V3_9, _) => Some(request),
            (Self::V3_8, _) => Self::comparable_with_3_8(client, request),
        }
    }

    fn comparable_with_3_8(client: usize, mut request: Request) -> Option<Request> {
        // Each client keeps to one mode on each path. `None` is a watch that fires once.
        let mode_of = |path: &str| {
            let modes = [None, None, Some(watch_mode::PERSISTENT), Some(watch_mode::RECURSIVE)];
            modes[(client + path.bytes().map(usize::from).sum::<usize>()) % modes.len()]
        };
        let is_comparable = match &mut request {
            Request::Read { path, watch, .. } => {
                *watch &= mode_of(path).is_none();
                true
            }
            Request::AddWatch { path, mode: mode @ (0 | 1) } => mode_of(path) == Some(*mode),
            Request::CheckWatches { path, watch_type } | Request::RemoveWatches { path, watch_type } => {
                match *watch_type {
                    watch_type::CHILDREN | watch_type::DATA => mode_of(path).is_none(),
                    watch_type::PERSISTENT | watch_type::RECURSIVE => false,
                    _ => true,
                }
            }
            Request::SetWatches { lists, .. } => {
                for once in [&mut lists.data, &mut lists.exist, &mut lists.children] {
                    once.retain(|path| mode_of(path).is_none());
                }
                lists.persistent.retain(|path| mode_of(path) == Some(watch_mode::PERSISTENT));
                lists.recursive.retain(|path| mode_of(path) == Some(watch_mode::RECURSIVE));
                true
            }
            Request::Multi(parts) => !parts.iter().any(|part| {
                matches!(part, Request::Create(create) if create.has_malformed_flags_for_multi())
            }),
            Request::Check { .. } => false,
            _ => true,
        };
        is_comparable.then_some(request)
    }

    /// The request to which this release should give the reply that the gateway gave.
    pub fn equivalent(self, request: &Request, reply: &Reply) -> Request {
        match (self, request.clone(), reply.code) {
            (Self::V3_8, Request::Read { op: Op::Exists, path, watch }, Code::NoAuth) => {
                Request::Read { op: Op::GetData, path, watch }
            }
            (Self::V3_8, Request::CheckWatches { path, watch_type }, Code::NoWatcher) => {
                Request::RemoveWatches { path, watch_type }
            }
            (_, request, _) => request,
        }
    }

    /// Removes the known differences from two replies.
    pub fn align_replies(self, request: &Request, Pair { real, gateway }: Pair<&mut Reply>) {
        real.op = request.op();
        if gateway.code == Code::Unimplemented {
            gateway.zxid = -1;
        }
        match (request, &mut real.body, &mut gateway.body) {
            (_, Body::Acl(real, _), Body::Acl(gateway, _)) => {
                sort_expanded_entries(real);
                sort_expanded_entries(gateway);
            }
            (Request::CheckWatches { path, .. }, ..)
                if self == Self::V3_8
                    && !path.starts_with('/')
                    && (real.code, gateway.code) == (Code::MarshallingError, Code::Ok) =>
            {
                real.code = Code::Ok;
            }
            (Request::CheckWatches { path, .. }, ..)
                if self == Self::V3_8
                    && path.is_empty()
                    && (real.code, gateway.code) == (Code::NoWatcher, Code::Ok) =>
            {
                real.code = Code::Ok;
            }
            (Request::Multi(parts), _, Body::Results(results)) if self == Self::V3_8 => {
                for (part, result) in parts.iter().zip(results) {
                    if let Request::Create(Create { op, flags: ..flags::CONTAINER, .. }) = part
                        && let (Op::Create2 | Op::CreateContainer, Body::Created(path, _)) =
                            (op, &result.1)
                    {
                        *result = (Op::Create, Body::Path(path.clone()));
                    }
                }
            }
            _ => {}
        }
    }

    /// Removes the known differences from two events.
    pub fn align_events(self, events: Pair<&mut Event>) {
        if self == Self::V3_8 {
            events.gateway.zxid = -1;
        }
    }
}

/// Sorts each run of entries that may have come from one `auth` entry.
fn sort_expanded_entries(acl: &mut [Acl]) {
    let is_digest = |entry: &Acl| entry.scheme == "digest";
    let runs =
        acl.chunk_by_mut(|a, b| is_digest(a) && is_digest(b) && a.permissions == b.permissions);
    runs.for_each(<[Acl]>::sort);
}
