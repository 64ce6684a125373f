//! A commit with one write, in the form from which a dialect builds a single statement.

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

/// How a dialect applies a [`SingleWrite`].
#[derive(Debug, Clone, Copy)]
pub struct SingleStatement {
    /// The statements that begin its transaction.
    pub begin: &'static [&'static str],
    /// Builds the statement.
    pub build: fn(&SingleWrite) -> String,
}
