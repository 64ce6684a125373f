//! The types for reading past changes from a store.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::stream::BoxStream;

use crate::{
    entry::{Entry, Version},
    error::Result,
    key::Key,
    session::SessionId,
};

/// Where a history begins.
///
/// Later releases may add variants. A back end refuses one that it does not support with
/// [`Unsupported`](crate::ErrorKind::Unsupported).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Since {
    /// It begins this long ago, by the store's clock.
    Ago(Duration),
    /// It begins at this version, and includes the changes that have this version.
    Version(Version),
}

/// A put or a delete that happened earlier.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PastChange {
    /// The key that was changed.
    pub key: Key,
    /// The value that was put, or `None` for a delete.
    pub value: Option<Bytes>,
    /// The version of the commit that made the change.
    pub version: Version,
    /// Whether the change was a put that created the key.
    pub is_creation: bool,
    /// The key's owner after a put.
    pub owner: Option<SessionId>,
    /// When the change happened, by the store's clock. It is `None` if the store does not record
    /// times.
    pub time: Option<SystemTime>,
}

impl PastChange {
    /// Creates the record of a put that resulted in this entry.
    pub fn put(entry: Entry) -> Self {
        let Entry { key, value, version, created, owner } = entry;
        Self {
            key,
            value: Some(value),
            version,
            is_creation: created == version,
            owner,
            time: None,
        }
    }

    /// Creates the record of a delete.
    pub fn delete(key: Key, version: Version) -> Self {
        Self { key, value: None, version, is_creation: false, owner: None, time: None }
    }

    /// Sets the time.
    #[must_use]
    pub fn with_time(self, time: SystemTime) -> Self {
        Self { time: Some(time), ..self }
    }
}

/// One part of a history. Its size is limited, so a long history has many pages.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryPage {
    /// Whether changes may be missing before this page, because the store has discarded them. The
    /// store cannot tell whether they were about the keys that were asked for.
    pub follows_gap: bool,
    /// The changes, in commit order. There may be none.
    pub changes: Vec<PastChange>,
}

impl HistoryPage {
    /// A page with these changes.
    pub fn new(changes: Vec<PastChange>, follows_gap: bool) -> Self {
        Self { follows_gap, changes }
    }
}

/// A history, as a stream of pages.
///
/// As with [`Pages`](crate::Pages), the client gives each page its own deadline, and the stream
/// should hold no connection between two pages.
pub type HistoryPages<'a> = BoxStream<'a, Result<HistoryPage>>;
