//! A commit with one write, and how a dialect applies it in one round trip.

use std::fmt;

/// A commit with one write, for a dialect to turn into SQL. Keys and values are SQL literals.
///
/// The statement locks the revision row. It logs and applies the write only if the schema has this
/// release's version, the session's row exists, the log has no event past its end, and every check
/// holds. In that case it returns one row, with the revision and the end of the log from before the
/// write. Otherwise it returns no row.
#[derive(Debug)]
pub struct SingleWrite {
    /// The writer's row in the heartbeat table.
    pub session: i64,
    /// The transaction's random number.
    pub commit_id: i64,
    /// The key that is written.
    pub key: String,
    /// `None` for a delete.
    pub value: Option<String>,
    /// Whether the session becomes the key's owner. Otherwise the key keeps its owner.
    pub is_ephemeral: bool,
    /// What must be true of these keys.
    pub checks: Vec<(String, KeyCheck)>,
    /// A range that must hold no key, up to but not including its end.
    pub empty_range: Option<(String, String)>,
    /// How far the write moves the log's end.
    pub width: i64,
    /// The hint that is sent to listeners.
    pub hint: String,
    /// When the end of the log passes a multiple of this, listeners are sent `*` instead of the
    /// hint.
    pub trim_step: i64,
}

/// Something that must be true of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyCheck {
    /// It has a row.
    Exists,
    /// It has no row.
    Absent,
    /// Its row has this revision.
    Version(i64),
    /// Its row belongs to the session.
    Owned,
    /// It has no row that belongs to any session.
    Unowned,
}

/// The form that the stored routines take: a word, or the revision.
impl fmt::Display for KeyCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exists => f.write_str("exists"),
            Self::Absent => f.write_str("absent"),
            Self::Version(revision) => revision.fmt(f),
            Self::Owned => f.write_str("owned"),
            Self::Unowned => f.write_str("unowned"),
        }
    }
}

/// How a dialect applies a [`SingleWrite`], in one script.
#[derive(Debug, Clone, Copy)]
pub struct SingleStatement {
    /// The statements that begin its transaction.
    pub begin: &'static [&'static str],
    /// Builds the statements that check and write. One of them gives the row. Each gives one result
    /// before a commit starts, so a failure with fewer results means that nothing was committed.
    pub build: fn(&SingleWrite) -> Vec<String>,
    /// The statements that commit, unless those from [`Self::build`] do.
    pub end: &'static [&'static str],
    /// A cheap query that shows that a connection works. `None` if one cannot break unnoticed.
    pub probe: Option<&'static str>,
    /// The stored routine that the statements call.
    pub routine: Option<Routine>,
}

/// A stored routine. A store may lack it, or have the one of an earlier or a later release.
#[derive(Debug, Clone, Copy)]
pub struct Routine {
    /// A query that gives 1 if the store has this release's routine or a later one, 0 if it has an
    /// earlier one, and no row if it has none.
    pub find: &'static str,
    /// A query about the account's rights.
    pub rights: &'static str,
    /// Whether a row of [`Self::rights`] with this first column lets the account run
    /// [`Self::create`].
    pub allows_creating: fn(&str) -> bool,
    /// A script that adds the routine or replaces an earlier one, and leaves any other as it is. It
    /// is safe when several clients run it at once.
    pub create: fn() -> String,
}
