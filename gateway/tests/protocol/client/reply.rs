//! What a server sends after the handshake. A byte too many or too few is an error.

use anyhow::{Result, bail, ensure};

use super::{
    jute::Reader,
    request::{Acl, Op},
};

const SYNC_CONNECTED: i32 = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    Reply(Reply),
    Event(Event),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    pub op: Op,
    pub zxid: i64,
    pub code: Code,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub change: Change,
    pub path: String,
    pub zxid: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Created,
    Deleted,
    Data,
    Children,
}

/// The error code of a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    Ok,
    RuntimeInconsistency,
    MarshallingError,
    Unimplemented,
    BadArguments,
    NoNode,
    NoAuth,
    BadVersion,
    NoChildrenForEphemerals,
    NodeExists,
    NotEmpty,
    InvalidAcl,
    AuthFailed,
    NoWatcher,
    ReconfigDisabled,
    AuthRequired,
    Other(i32),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body {
    Empty,
    Path(String),
    Created(String, Stat),
    Stat(Stat),
    Data(Option<Vec<u8>>, Stat),
    Acl(Vec<Acl>, Stat),
    /// Children or ephemeral nodes. A server sends them in any order, so they are sorted here.
    Names(Vec<String>),
    NamesAndStat(Vec<String>, Stat),
    Number(i32),
    /// Schemes and users, sorted too.
    Identities(Vec<(String, String)>),
    SaslToken(Option<Vec<u8>>),
    /// The results of a multi, each with the type that the server gives it.
    Results(Vec<(Op, Body)>),
    /// An error among those results.
    Failed(Code),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub czxid: i64,
    pub mzxid: i64,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: i64,
    pub data_length: i32,
    pub children: i32,
    pub pzxid: i64,
}

impl Reply {
    /// Reads what follows the xid.
    pub(super) fn read(op: Op, reader: &mut Reader) -> Result<Self> {
        let (zxid, code) = (reader.long()?, Code::from(reader.int()?));
        // The Java client reads a SASL reply's body even after an error.
        let has_body = code == Code::Ok || op == Op::Sasl;
        let body = if has_body { Body::read(op, reader)? } else { Body::Empty };
        Ok(Self { op, zxid, code, body })
    }
}

impl Event {
    /// Reads what follows the xid.
    pub(super) fn read(reader: &mut Reader) -> Result<Self> {
        let (zxid, code) = (reader.long()?, reader.int()?);
        let change = match reader.int()? {
            1 => Change::Created,
            2 => Change::Deleted,
            3 => Change::Data,
            4 => Change::Children,
            other => bail!("an event has the type {other}"),
        };
        let state = reader.int()?;
        ensure!(
            code == 0 && state == SYNC_CONNECTED,
            "an event has error {code} and state {state}"
        );
        Ok(Self { change, path: reader.string()?, zxid })
    }
}

impl From<i32> for Code {
    fn from(number: i32) -> Self {
        match number {
            0 => Self::Ok,
            -2 => Self::RuntimeInconsistency,
            -5 => Self::MarshallingError,
            -6 => Self::Unimplemented,
            -8 => Self::BadArguments,
            -101 => Self::NoNode,
            -102 => Self::NoAuth,
            -103 => Self::BadVersion,
            -108 => Self::NoChildrenForEphemerals,
            -110 => Self::NodeExists,
            -111 => Self::NotEmpty,
            -114 => Self::InvalidAcl,
            -115 => Self::AuthFailed,
            -121 => Self::NoWatcher,
            -123 => Self::ReconfigDisabled,
            -124 => Self::AuthRequired,
            other => Self::Other(other),
        }
    }
}

impl Body {
    /// Every `Stat` in it.
    pub fn stats(&mut self) -> Vec<&mut Stat> {
        match self {
            Self::Created(_, stat)
            | Self::Stat(stat)
            | Self::Data(_, stat)
            | Self::Acl(_, stat)
            | Self::NamesAndStat(_, stat) => vec![stat],
            Self::Results(results) => results.iter_mut().flat_map(|it| it.1.stats()).collect(),
            _ => Vec::new(),
        }
    }

    fn read(op: Op, reader: &mut Reader) -> Result<Self> {
        Ok(match op {
            Op::Create | Op::Sync => Self::Path(reader.string()?),
            Op::Create2 | Op::CreateContainer | Op::CreateTtl => {
                Self::Created(reader.string()?, stat(reader)?)
            }
            Op::Exists | Op::SetData | Op::SetAcl => Self::Stat(stat(reader)?),
            Op::GetData | Op::Reconfig => Self::Data(reader.buffer()?, stat(reader)?),
            Op::GetAcl => Self::Acl(reader.list(acl)?, stat(reader)?),
            Op::GetChildren | Op::GetEphemerals => Self::Names(names(reader)?),
            Op::GetChildren2 => Self::NamesAndStat(names(reader)?, stat(reader)?),
            Op::GetAllChildrenNumber | Op::AddWatch => Self::Number(reader.int()?),
            Op::WhoAmI => {
                Self::Identities(sorted(reader.list(|it| Ok((it.string()?, it.string()?)))?))
            }
            Op::Multi | Op::MultiRead => Self::Results(results(op, reader)?),
            Op::Sasl => Self::SaslToken(reader.buffer()?),
            Op::Delete
            | Op::Check
            | Op::Ping
            | Op::CheckWatches
            | Op::RemoveWatches
            | Op::Auth
            | Op::SetWatches
            | Op::SetWatches2
            | Op::Close
            | Op::Unknown => Self::Empty,
        })
    }
}

/// An error has no type of its own, so it gets that of the whole request.
fn results(whole: Op, reader: &mut Reader) -> Result<Vec<(Op, Body)>> {
    use Op::{Check, Create, Create2, Delete, GetChildren, GetData, SetData};
    let known = [Create, Create2, Delete, SetData, Check, GetData, GetChildren];
    let mut results = Vec::new();
    loop {
        let header = (reader.int()?, reader.boolean()?, reader.int()?);
        results.push(match (header, known.into_iter().find(|&op| op as i32 == header.0)) {
            ((-1, true, -1), _) => return Ok(results),
            ((-1, false, code), _) => {
                ensure!(reader.int()? == code, "a result has two different errors");
                (whole, Body::Failed(code.into()))
            }
            ((_, false, 0), Some(op)) => (op, Body::read(op, reader)?),
            _ => bail!("a result has the header {header:?}"),
        });
    }
}

fn stat(reader: &mut Reader) -> Result<Stat> {
    Ok(Stat {
        czxid: reader.long()?,
        mzxid: reader.long()?,
        ctime: reader.long()?,
        mtime: reader.long()?,
        version: reader.int()?,
        cversion: reader.int()?,
        aversion: reader.int()?,
        ephemeral_owner: reader.long()?,
        data_length: reader.int()?,
        children: reader.int()?,
        pzxid: reader.long()?,
    })
}

fn acl(reader: &mut Reader) -> Result<Acl> {
    Ok(Acl::new(reader.int()?, &reader.string()?, &reader.string()?))
}

fn names(reader: &mut Reader) -> Result<Vec<String>> {
    reader.list(Reader::string).map(sorted)
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
