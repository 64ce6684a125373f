//! Encodes what the gateway sends. Each `put_` function appends one whole frame.

use std::time::Duration;

use bytes::BufMut;

use super::{
    LENGTH_BYTES,
    jute::{Writer, saturating_int},
    records::{AclEntry, Data, ErrorCode, EventKind, Password, Stat, ZkSessionId, Zxid},
    request::op,
};

const EVENT_XID: i32 = -1;
const STATE_CONNECTED: i32 = 3;

/// The answer to a request, or to one operation of a multi.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Response {
    Error(ErrorCode),
    /// An answer with no body.
    Done,
    Created {
        path: String,
        stat: Option<Stat>,
    },
    Deleted,
    Checked,
    /// An operation of a multi that was undone, because a later one failed.
    RolledBack,
    Stat(Stat),
    Data(Data, Stat),
    Children(Vec<String>, Option<Stat>),
    Count(usize),
    Acl(Vec<AclEntry>, Stat),
    Synced {
        path: String,
    },
    Ephemerals(Vec<String>),
    /// Each identity of the connection, as a scheme and a name.
    Identities(Vec<(&'static str, String)>),
    WatchAdded,
    Multi(Vec<Response>),
    /// An error with a body, because the Java client reads a SASL token even after an error.
    SaslRefused,
}

impl Response {
    /// Roughly the bytes that the node data and names in it take when encoded.
    pub(crate) fn content_bytes(&self) -> usize {
        match self {
            Self::Data(data, _) => data.as_ref().map_or(0, |data| data.len()),
            Self::Children(names, _) => names.iter().map(|name| LENGTH_BYTES + name.len()).sum(),
            _ => 0,
        }
    }

    fn error(&self) -> i32 {
        match self {
            Self::Error(code) => *code as i32,
            Self::SaslRefused => ErrorCode::AuthFailed as i32,
            _ => 0,
        }
    }

    /// The type that labels this result in a multi.
    fn multi_type(&self) -> i32 {
        match self {
            Self::Created { stat: None, .. } => op::CREATE,
            Self::Created { .. } => op::CREATE2,
            Self::Deleted => op::DELETE,
            Self::Checked => op::CHECK,
            Self::Stat(_) => op::SET_DATA,
            Self::Data(..) => op::GET_DATA,
            Self::Children(..) => op::GET_CHILDREN,
            _ => op::ERROR,
        }
    }

    fn put_body(&self, out: &mut Vec<u8>) {
        match self {
            Self::Error(_) | Self::Done | Self::Deleted | Self::Checked | Self::RolledBack => {}
            Self::Created { path, stat } => {
                out.put_string(path);
                stat.iter().for_each(|stat| put_stat(out, stat));
            }
            Self::Stat(stat) => put_stat(out, stat),
            Self::Data(data, stat) => {
                out.put_buffer(data.as_deref());
                put_stat(out, stat);
            }
            Self::Children(names, stat) => {
                put_strings(out, names);
                stat.iter().for_each(|stat| put_stat(out, stat));
            }
            Self::Count(count) => out.put_length(*count),
            Self::Acl(entries, stat) => {
                out.put_length(entries.len());
                for entry in entries {
                    out.put_i32(entry.permissions.0);
                    out.put_string(&entry.scheme);
                    out.put_string(&entry.id);
                }
                put_stat(out, stat);
            }
            Self::Synced { path } => out.put_string(path),
            Self::Ephemerals(paths) => put_strings(out, paths),
            Self::Identities(identities) => {
                out.put_length(identities.len());
                for (scheme, name) in identities {
                    out.put_string(scheme);
                    out.put_string(name);
                }
            }
            Self::WatchAdded => out.put_i32(0),
            Self::Multi(results) => {
                for result in results {
                    put_multi_header(out, result.multi_type(), false, result.error());
                    match result.multi_type() {
                        op::ERROR => out.put_i32(result.error()),
                        _ => result.put_body(out),
                    }
                }
                put_multi_header(out, -1, true, -1);
            }
            Self::SaslRefused => out.put_buffer(None),
        }
    }
}

pub(crate) fn put_reply(out: &mut Vec<u8>, xid: i32, zxid: Zxid, response: &Response) {
    put_frame(out, |out| {
        put_header(out, xid, zxid, response.error());
        response.put_body(out);
    });
}

pub(crate) fn put_event(out: &mut Vec<u8>, zxid: Zxid, kind: EventKind, path: &str) {
    put_frame(out, |out| {
        put_header(out, EVENT_XID, zxid, 0);
        out.put_i32(kind as i32);
        out.put_i32(STATE_CONNECTED);
        out.put_string(path);
    });
}

/// The answer to a connection's first frame. `None` tells the client that its session has expired.
pub(crate) fn put_connected(
    out: &mut Vec<u8>,
    session: Option<(ZkSessionId, Duration, Password)>,
    with_read_only: bool,
) {
    let (id, timeout, password) =
        session.unwrap_or((ZkSessionId(0), Duration::ZERO, Password::default()));
    put_frame(out, |out| {
        let protocol_version = 0;
        out.put_i32(protocol_version);
        out.put_i32(i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX));
        out.put_i64(id.0);
        out.put_buffer(Some(&password.0));
        if with_read_only {
            out.put_bool(false);
        }
    });
}

fn put_frame(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + LENGTH_BYTES;
    out.put_i32(0);
    content(out);
    let length = saturating_int(out.len() - start);
    out[start - LENGTH_BYTES..start].copy_from_slice(&length.to_be_bytes());
}

fn put_header(out: &mut Vec<u8>, xid: i32, zxid: Zxid, error: i32) {
    out.put_i32(xid);
    out.put_i64(zxid.0);
    out.put_i32(error);
}

fn put_multi_header(out: &mut Vec<u8>, op: i32, done: bool, error: i32) {
    out.put_i32(op);
    out.put_bool(done);
    out.put_i32(error);
}

fn put_strings(out: &mut Vec<u8>, strings: &[String]) {
    out.put_length(strings.len());
    strings.iter().for_each(|text| out.put_string(text));
}

fn put_stat(out: &mut Vec<u8>, stat: &Stat) {
    out.put_i64(stat.czxid.0);
    out.put_i64(stat.mzxid.0);
    out.put_i64(stat.ctime);
    out.put_i64(stat.mtime);
    out.put_i32(stat.version);
    out.put_i32(stat.cversion);
    out.put_i32(stat.aversion);
    out.put_i64(stat.ephemeral_owner.map_or(0, |owner| owner.0));
    out.put_length(stat.data_length);
    out.put_i32(stat.num_children);
    out.put_i64(stat.pzxid.0);
}
