//! The results of statements, and how to read keys and entries from their rows.

use std::time::Duration;

use rollkeep_api::{Bytes, Entry, Key, SessionId, Version};

use crate::{
    connect::failure::{Failure, Fault},
    sql::ttl_row::is_ttl_row,
};

/// The result of one statement.
#[derive(Debug, Default)]
pub struct StatementResult {
    /// The rows that it returned.
    pub rows: Vec<Row>,
    /// How many rows it changed.
    pub changed: u64,
    /// Whether the rows were too large to read completely. If so, later statements have no result.
    pub is_truncated: bool,
}

/// A row. Numbers are in decimal.
#[derive(Debug)]
pub struct Row(pub(super) Vec<Option<Bytes>>);

impl Row {
    /// A column as bytes; `None` for NULL.
    pub fn bytes(&self, column: usize) -> Option<&Bytes> {
        self.0.get(column)?.as_ref()
    }

    /// The indexes of the columns that are not NULL.
    pub(crate) fn filled(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&column| self.0[column].is_some())
    }

    /// A column as text; `None` for NULL, and for what is not UTF-8.
    pub fn text(&self, column: usize) -> Option<&str> {
        str::from_utf8(self.bytes(column)?).ok()
    }

    /// A column that must hold a number.
    pub fn number(&self, column: usize) -> Result<i64, Failure> {
        let number = self.text(column).and_then(|text| text.parse().ok());
        number.ok_or_else(|| Failure::new(Fault::Other, "a column that needs a number has none"))
    }

    /// A column that must hold a number of milliseconds. A negative number counts as zero.
    pub(crate) fn duration(&self, column: usize) -> Result<Duration, Failure> {
        self.number(column).map(milliseconds)
    }

    /// A column that holds a number or NULL.
    pub(crate) fn optional_number(&self, column: usize) -> Result<Option<i64>, Failure> {
        self.bytes(column).map(|_| self.number(column)).transpose()
    }
}

/// A negative number counts as zero.
pub(crate) fn milliseconds(count: i64) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or_default())
}

/// The key in a row's first column; `None` for one that Rollkeep cannot have written.
pub(crate) fn key(row: &Row) -> Option<Key> {
    Key::from_store(row.text(0)?)
}

/// The entry in a row's first five columns, with a NULL value as empty.
pub(crate) fn entry(row: &Row) -> Result<Option<Entry>, Failure> {
    let reported = |id: SessionId| match is_ttl_row(id.get().cast_signed()) {
        true => SessionId::TTL,
        false => id,
    };
    Ok(stored_entry(row)?.map(|entry| {
        let owner = entry.owner.map(reported);
        entry.with_owner(owner)
    }))
}

/// As [`entry`], but the owner of a key with a time to live is the id of its TTL row.
pub(crate) fn stored_entry(row: &Row) -> Result<Option<Entry>, Failure> {
    let Some(key) = key(row) else { return Ok(None) };
    let version = |column| row.number(column).map(|it| Version::new(it.cast_unsigned()));
    let owner = row.optional_number(4)?.map(|id| SessionId::new(id.cast_unsigned()));
    let entry = Entry::new(key, row.bytes(1).cloned().unwrap_or_default(), version(2)?);
    Ok(Some(entry.with_created(version(3)?).with_owner(owner)))
}

/// The results of a script with `N` statements. Fails if there are more or fewer.
pub(crate) fn exactly<const N: usize>(
    results: Vec<StatementResult>,
) -> Result<[StatementResult; N], Failure> {
    results.try_into().map_err(|_| not_answered())
}

/// The result of a script's last statement.
pub(crate) fn last_result(mut results: Vec<StatementResult>) -> Result<StatementResult, Failure> {
    results.pop().ok_or_else(not_answered)
}

fn not_answered() -> Failure {
    Failure::new(Fault::Other, "a statement was not answered")
}
