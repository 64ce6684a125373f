//! How the journal and the checkpoint look in the store.
//!
//! | key | value |
//! |---|---|
//! | `/gateway/leader` | the election |
//! | `/gateway/journal/NUMBER` | the head of a [`JournalEntry`] |
//! | `/gateway/parts/NUMBER-ID-INDEX` | a part of an entry that is too large for its head |
//! | `/gateway/checkpoint` | the head of the [`Manifest`] |
//! | `/gateway/buckets/ID-INDEX` | a part of a bucket of nodes, or of a large manifest |
//!
//! Numbers and ids are 16 hexadecimal digits. Values are encoded with `postcard`, so the order of
//! fields and variants is part of the format.
//!
//! A *head* is the value that a loader reads first. It starts with the format's version, and either
//! holds the content or names the parts that hold it. A new format must keep a head with its own
//! version at `/gateway/checkpoint`, so that an older gateway refuses the data instead of taking
//! the store for empty.

use std::collections::BTreeMap;

use rollkeep::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::{
    tree::{Change, ZkSession},
    wire::{ZkSessionId, Zxid},
};

pub(crate) const LEADER: &str = "/gateway/leader";
pub(super) const JOURNAL: &str = "/gateway/journal";
pub(super) const PARTS: &str = "/gateway/parts";
pub(super) const CHECKPOINT: &str = "/gateway/checkpoint";
pub(super) const BUCKETS: &str = "/gateway/buckets";

/// The first byte of every head.
const FORMAT_VERSION: u8 = 1;

/// The position of an entry in the journal. The first entry is number 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct EntryNumber(pub(super) u64);

/// The changes of all the transactions that share one commit.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JournalEntry {
    /// The tree's zxid after these changes.
    pub(crate) zxid: Zxid,
    pub(crate) times: EntryTimes,
    pub(crate) changes: Vec<Change>,
}

/// What the next gateway needs to know to time the sessions, in milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EntryTimes {
    pub(crate) written: i64,
    /// The end of the extra time that sessions were given after the last outage.
    pub(crate) extra_time_ends: i64,
}

/// A checkpoint. Its buckets were written one after another while the tree changed, so they are
/// right only after the entries that follow `watermark` have been replayed.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The checkpoint has every change of this entry and of those before it.
    pub(super) watermark: EntryNumber,
    /// It has no change of any entry after this one.
    pub(super) newest: EntryNumber,
    pub(super) zxid: Zxid,
    pub(super) sessions: BTreeMap<ZkSessionId, ZkSession>,
    /// In the order of their keys. Each holds pairs of a key and a node, one after another.
    pub(super) buckets: Vec<Blob>,
}

/// Bytes that are stored in parts under a random id. A part is never overwritten.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Blob {
    pub(super) id: u64,
    pub(super) parts: u32,
}

/// An entry or a manifest exists only while its head does. So the head is written after the parts,
/// and deleted before them.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Head<'a> {
    Whole(#[serde(with = "serde_bytes")] &'a [u8]),
    InParts(Blob),
}

/// What a head or a blob belongs to, which decides its keys.
#[derive(Debug, Clone, Copy)]
pub(super) enum Owner {
    Entry(EntryNumber),
    Checkpoint,
}

impl EntryNumber {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Owner {
    pub(super) fn head_key(self) -> String {
        match self {
            Self::Entry(number) => format!("{JOURNAL}/{:016x}", number.0),
            Self::Checkpoint => CHECKPOINT.to_owned(),
        }
    }

    pub(super) fn part_key(self, id: u64, index: u32) -> String {
        match self {
            Self::Entry(number) => format!("{PARTS}/{:016x}-{id:016x}-{index}", number.0),
            Self::Checkpoint => format!("{BUCKETS}/{id:016x}-{index}"),
        }
    }
}

impl<'a> Head<'a> {
    pub(super) fn encode(&self) -> Vec<u8> {
        append(vec![FORMAT_VERSION], self)
    }

    pub(super) fn decode(value: &'a [u8]) -> Result<Self> {
        match value {
            [FORMAT_VERSION, head @ ..] => decode(head),
            [version, ..] => Err(Error::new(
                ErrorKind::Incompatible,
                format!(
                    "the gateway's data has format {version}, and this release knows only format \
                     {FORMAT_VERSION}: upgrade Rollkeep"
                ),
            )),
            [] => Err(damaged("a value is empty")),
        }
    }
}

/// The entry number or the id that a key's name starts with.
pub(super) fn leading_number(name: &str) -> Option<u64> {
    u64::from_str_radix(name.get(..16)?, 16).ok()
}

pub(super) fn append(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("the stored types can always be encoded")
}

pub(super) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(damaged)
}

pub(super) fn damaged(what: impl std::fmt::Display) -> Error {
    let message = format!(
        "the gateway's data below /gateway is damaged: {what}; restore the store from a backup"
    );
    Error::new(ErrorKind::Decode, message)
}
