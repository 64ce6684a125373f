use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::{entry::Entry, error::Result, key::Key};

/// Which keys a subscription follows.
///
/// The list is closed, since a back end must serve every scope. Anything narrower is a filter on
/// one of these.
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

/// What a back end is asked to follow.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Watch {
    /// The key that the scope starts from.
    pub key: Key,
    /// Which keys are followed.
    pub scope: Scope,
    /// A hint that someone is blocked until a change arrives, so a store that polls should hurry.
    pub urgent: bool,
    /// A hint for an urgent watch of a lock's ticket: how many tickets are ahead of that one in its
    /// queue. They usually leave first, so a store that polls need not hurry until they have.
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

/// One step of a back end's watch.
///
/// The list is closed: whoever passed over a step would be left with a wrong view.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The key now has this entry.
    Put(Entry),
    /// The key no longer exists.
    Delete(Key),
    /// The steps so far, applied to nothing, give the store's content. Sent exactly once.
    Synced,
}

/// A back end's watch: a snapshot, [`Change::Synced`], then every later change in commit order.
///
/// The snapshot may come in any order, and may correct itself with further puts and deletes.
/// A back end that may have missed a change (its buffer overflowed, the log was trimmed, the link
/// broke, the session ended) ends the stream or yields an error. The client then watches again and
/// works out the difference. The stream may go unpolled for any time, so its buffer has a bound,
/// and after `Synced` it holds nothing that other calls wait for.
pub type Changes = BoxStream<'static, Result<Change>>;

/// What a subscriber is told.
///
/// `resync` marks an event that was found by reading again after a gap, so that it may stand for
/// several changes.
///
/// Both the list and each event may grow, so match with `_` and `..`. To test a handler, make events
/// with [`added`](Self::added), [`updated`](Self::updated) and [`removed`](Self::removed).
///
/// It serializes as `{"event": "added", "entry": {…}, "resync": false}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The key was there when the subscription began, or has appeared.
    #[non_exhaustive]
    Added {
        /// The entry.
        entry: Entry,
        /// Whether this was found after a gap.
        resync: bool,
    },
    /// The key was written again, and has the same owner.
    #[non_exhaustive]
    Updated {
        /// The new entry.
        entry: Entry,
        /// Whether this was found after a gap.
        resync: bool,
    },
    /// The key is gone. When a key changes owner, `Added` follows.
    #[non_exhaustive]
    Removed {
        /// The last entry that the subscription saw.
        entry: Entry,
        /// Whether this was found after a gap.
        resync: bool,
    },
    /// The events so far add up to the store's content. It follows the present entries, and each
    /// resync that found a difference.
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

    /// The entry that the event is about; `None` for [`Synced`](Self::Synced).
    pub fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Added { entry, .. }
            | Self::Updated { entry, .. }
            | Self::Removed { entry, .. } => Some(entry),
            Self::Synced => None,
        }
    }

    /// Whether the event was found by reading again after a gap.
    pub fn is_resync(&self) -> bool {
        match self {
            Self::Added { resync, .. }
            | Self::Updated { resync, .. }
            | Self::Removed { resync, .. } => *resync,
            Self::Synced => false,
        }
    }
}
