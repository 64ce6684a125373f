use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::{entry::Entry, error::Result, key::Key};

/// Which keys a subscription follows.
///
/// A back end must support every scope, so this enum is exhaustive. To follow fewer keys, filter
/// the events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// The key alone.
    Key,
    /// Everything below the key, at any depth, without the key.
    Descendants,
    /// The key and everything below it.
    Tree,
}

/// The keys whose changes the client asks a back end to report.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Watch {
    /// The key that the scope starts from.
    pub key: Key,
    /// Which keys are followed.
    pub scope: Scope,
    /// Whether a caller is blocked until a change arrives. A back end that polls should then poll
    /// more often.
    pub urgent: bool,
    /// For an urgent watch of a lock's ticket: how many tickets are ahead of that one in its queue.
    /// They are usually removed first, so a back end that polls can do so slowly until then.
    #[doc(hidden)]
    pub tickets_ahead: usize,
}

impl Watch {
    /// A watch that is not urgent.
    pub fn new(key: Key, scope: Scope) -> Self {
        Self { key, scope, urgent: false, tickets_ahead: 0 }
    }

    /// Whether changes to `key` belong to this watch.
    pub fn covers(&self, key: &Key) -> bool {
        match self.scope {
            Scope::Key => *key == self.key,
            Scope::Descendants => key.is_below(&self.key),
            Scope::Tree => *key == self.key || key.is_below(&self.key),
        }
    }
}

/// One item in the stream of a back end's watch.
///
/// A reader that ignored an item would have a wrong copy of the keys, so this enum is exhaustive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The key now has this entry.
    Put(Entry),
    /// The key no longer exists.
    Delete(Key),
    /// The snapshot is complete: the items so far add up to the store's content. A watch sends this
    /// exactly once.
    Synced,
}

/// The stream of a back end's watch. It yields a snapshot of the watched keys, then
/// [`Change::Synced`], and then every later change in commit order.
///
/// The snapshot may come in any order, and may correct itself with further puts and deletes.
///
/// If the back end may have missed a change, it must end the stream or yield an error. That happens
/// when its buffer overflows, the store's log is trimmed, the connection breaks or the session
/// ends. The client then starts a new watch and works out what has changed.
///
/// The client may leave the stream unpolled for any length of time. So the stream's buffer must
/// have a limit, and after `Synced` the stream must hold nothing that other calls wait for.
pub type Changes = BoxStream<'static, Result<Change>>;

/// A change that a subscription reports.
///
/// A subscription can miss changes, for example while the client is disconnected. It then reads the
/// keys again and reports the differences. This is called a *resync*. Its events have `resync` set,
/// and one of them may stand for several changes.
///
/// Later releases may add variants and fields, so match with `_` and `..`. To test a handler,
/// create events with [`added`](Self::added), [`updated`](Self::updated) and
/// [`removed`](Self::removed).
///
/// An event serializes as `{"event": "added", "entry": {…}, "resync": false}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The key existed when the subscription began, or has been created since.
    #[non_exhaustive]
    Added {
        /// The entry.
        entry: Entry,
        /// Whether the event comes from a resync.
        resync: bool,
    },
    /// The key was written again, and has the same owner.
    #[non_exhaustive]
    Updated {
        /// The new entry.
        entry: Entry,
        /// Whether the event comes from a resync.
        resync: bool,
    },
    /// The key was removed. If a key changes owner, the subscription reports `Removed` and then
    /// `Added`.
    #[non_exhaustive]
    Removed {
        /// The last entry that the subscription saw.
        entry: Entry,
        /// Whether the event comes from a resync.
        resync: bool,
    },
    /// The events so far add up to the store's content. A subscription sends this after the entries
    /// that existed when it began, and after each resync that found a difference.
    Synced,
}

impl Event {
    /// An [`Added`](Self::Added) event.
    pub fn added(entry: Entry, resync: bool) -> Self {
        Self::Added { entry, resync }
    }

    /// An [`Updated`](Self::Updated) event.
    pub fn updated(entry: Entry, resync: bool) -> Self {
        Self::Updated { entry, resync }
    }

    /// A [`Removed`](Self::Removed) event.
    pub fn removed(entry: Entry, resync: bool) -> Self {
        Self::Removed { entry, resync }
    }

    /// The entry that the event is about, or `None` for [`Synced`](Self::Synced).
    pub fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Added { entry, .. }
            | Self::Updated { entry, .. }
            | Self::Removed { entry, .. } => Some(entry),
            Self::Synced => None,
        }
    }

    /// Whether the event comes from a resync, and so may stand for several changes.
    pub fn is_resync(&self) -> bool {
        match self {
            Self::Added { resync, .. }
            | Self::Updated { resync, .. }
            | Self::Removed { resync, .. } => *resync,
            Self::Synced => false,
        }
    }
}
