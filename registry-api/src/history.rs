//! Changes that a store still remembers.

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
/// The list is closed, so that a back end can match on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Since {
    /// With the changes of this long ago, by the store's clock.
    Ago(Duration),
    /// With the changes that have this version.
    Version(Version),
}

/// A put or a delete that happened earlier.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PastChange {
    /// The key that was changed.
    pub key: Key,
    /// The value that was put; `None` for a delete.
    pub value: Option<Bytes>,
    /// The version of the commit that made the change.
    pub version: Version,
    /// Whether the change was a put that created the key.
    pub is_creation: bool,
    /// The key's owner after a put.
    pub owner: Option<SessionId>,
    /// When it happened, by the store's clock; `None` if the store keeps no times.
    pub time: Option<SystemTime>,
}

impl PastChange {
    /// The put that gave a key this entry.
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

    /// The delete of a key.
    pub fn delete(key: Key, version: Version) -> Self {
        Self { key, value: None, version, is_creation: false, owner: None, time: None }
    }

    /// Sets the time.
    #[must_use]
    pub fn with_time(self, time: SystemTime) -> Self {
        Self { time: Some(time), ..self }
    }
}

/// A part of a history, of bounded size.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryPage {
    /// Whether the store has discarded changes that would have come before these. They may or may
    /// not have been in the scope.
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

/// A history. As with [`Pages`](crate::Pages), each page has its own deadline, and the stream should
/// hold no connection between two pages.
pub type HistoryPages<'a> = BoxStream<'a, Result<HistoryPage>>;
