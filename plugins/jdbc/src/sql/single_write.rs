//! A commit with one write, in the form from which a dialect builds a single statement.

/// A commit of one write, for a dialect to put into SQL. Keys and values are literals.
///
/// The statement takes the revision row. If the schema has this release's version, the session has
/// its row, the log has no event past its end and every test holds, it logs and applies the write.
/// Only then does it give a row: the revision and the log's end as they were before.
#[derive(Debug)]
pub struct LoneWrite {
    /// The writer's row in the heartbeat table.
    pub session: i64,
    /// The transaction's random number.
    pub commit_id: i64,
    /// The key that is written.
    pub key: String,
    /// `None` for a delete.
    pub value: Option<String>,
    /// Whether the session takes the key. Otherwise it keeps its owner.
    pub is_ephemeral: bool,
    /// What must be true of these keys.
    pub tests: Vec<(String, Test)>,
    /// A range that must hold no key, up to but not including its end.
    pub vacant: Option<(String, String)>,
    /// How far the write moves the log's end.
    pub width: i64,
    /// What listeners are told.
    pub hint: String,
    /// They are told `*` instead when the log's end passes a multiple of this.
    pub milestone: i64,
}

/// Something that must be true of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Test {
    /// It has a row.
    Exists,
    /// It has none.
    Absent,
    /// Its row has this revision.
    Version(i64),
    /// Its row belongs to the session.
    Owned,
    /// It has no row that belongs to any session.
    Unowned,
}
