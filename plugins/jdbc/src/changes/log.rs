//! Positions in the change log, and reading from it.
//!
//! An event's position is the previous position plus the event's size. So positions are in commit
//! order, and the difference between two positions is the size of the log between them. Trimming
//! removes the oldest events first. So if the event at a reader's cursor still exists, every later
//! event exists too.

use std::collections::BTreeSet;

use rollkeep_api::{Change, Error, ErrorKind, Key, Result, Version};

use crate::{
    changes::coverage::Coverage,
    connect::{
        failure::{Failure, Fault},
        pool::Freshness,
        rows::{self, Row, StatementResult, exactly},
    },
    context::session_context::SessionContext,
    listing::{self, PAGE_ROWS},
};

pub(crate) const COLUMNS: &str = "log_position, data_key, data_value, revision, create_revision, \
                                  client_id, commit_id, writer_id, create_time";

/// The log is trimmed each time it has grown by this much. One statement deletes at most this much.
pub(crate) const TRIM_STEP_BYTES: i64 = 4 << 20;
/// The assumed size of an event, without its key and value.
const EVENT_BYTES: i64 = 128;

/// Identifies one event by its position and the transaction that wrote it. After a restore, another
/// transaction can have written the same position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub position: i64,
    pub commit_id: i64,
}

impl Cursor {
    /// The row that set-up puts in the log. It is no change.
    pub const START: Self = Self { position: 0, commit_id: 0 };
}

/// One event, as read.
pub(crate) struct LogEvent {
    pub cursor: Cursor,
    /// `None` if the event is only read for its cursor, so that its value is not fetched, and for a
    /// row with an invalid key.
    pub change: Option<Change>,
    pub is_own: bool,
}

/// The events that one query returned.
#[derive(Default)]
pub(crate) struct Page {
    pub events: Vec<LogEvent>,
    /// The end of the log, if the page reaches it. An empty page has none: it means that no cursor
    /// is in the log any more.
    pub end: Option<Cursor>,
    /// How many bytes of the log follow the last event.
    pub unread: i64,
}

/// What a read adds to its query to stop at the first event from some position on.
#[derive(Default)]
struct Stop {
    /// Selects that event whatever its key is.
    or_stop: String,
    /// Leaves out all later events.
    until_stop: String,
    /// Leaves out that event's value, unless the event passes the filter.
    if_wanted: String,
}

impl Stop {
    fn at(position: i64, context: &SessionContext, filter: &str) -> Self {
        Self {
            or_stop: format!(" OR log_position >= {position}"),
            until_stop: format!(
                " AND log_position <= (SELECT COALESCE(MIN(s.log_position), {position}) \
                                       FROM {} s WHERE s.log_position >= {position})",
                context.names.events
            ),
            if_wanted: format!(" AND (log_position < {position} OR {filter})"),
        }
    }
}

/// How far an event with this many bytes of key and value moves the end of the log.
pub(crate) fn width(bytes: usize) -> i64 {
    EVENT_BYTES + bytes as i64
}

pub(crate) fn crosses_trim_step(from: i64, to: i64) -> bool {
    from / TRIM_STEP_BYTES != to / TRIM_STEP_BYTES
}

pub(crate) fn end_query(context: &SessionContext) -> String {
    format!("SELECT log_position, commit_id FROM {} WHERE id = 1", context.names.meta)
}

/// Parses the result of [`end_query`].
pub(crate) fn end(context: &SessionContext, result: &StatementResult) -> Result<Cursor, Failure> {
    cursor(result.rows.first().ok_or_else(|| no_revision_row(context))?, 0)
}

pub(crate) fn no_revision_row(context: &SessionContext) -> Failure {
    Failure::new(Fault::NoTable, format!("{} is empty", context.names.meta))
}

pub(crate) async fn read_end(context: &SessionContext) -> Result<Cursor, Failure> {
    let [result] = exactly(context.pool.query(vec![end_query(context)], Freshness::Any).await?)?;
    end(context, &result)
}

/// The version of the latest commit.
pub(crate) async fn latest_version(context: &SessionContext) -> Result<Version> {
    let query = format!("SELECT revision FROM {} WHERE id = 1", context.names.meta);
    let found = listing::read(context, query).await?;
    let row = found.rows.first().ok_or_else(|| no_revision_row(context))?;
    Ok(Version::new(row.number(0)?.cast_unsigned()))
}

/// Whether the log has the event of each of these cursors.
pub(crate) async fn contains_all(
    context: &SessionContext,
    cursors: &[Cursor],
) -> Result<bool, Failure> {
    let positions: Vec<String> = cursors.iter().map(|cursor| cursor.position.to_string()).collect();
    let query = format!(
        "SELECT log_position, commit_id FROM {} WHERE log_position IN ({})",
        context.names.events,
        positions.join(", ")
    );
    let [found] = exactly(context.pool.query(vec![query], Freshness::Any).await?)?;
    let found = found.rows.iter().map(|row| cursor(row, 0)).collect::<Result<Vec<_>, _>>()?;
    Ok(cursors.iter().all(|cursor| found.contains(cursor)))
}

/// The error that ends a watch which may have missed something.
pub(crate) fn gap() -> Error {
    let message = "the change log was trimmed or restored past this watch's place in it";
    Error::new(ErrorKind::Unavailable, message)
}

/// Reads the events at `cursors`, and the events after the first cursor that pass the [`filter`].
///
/// The same statement reads the end of the log, so no event before it can be missing from the page.
/// Events past the end are ignored: they were left by a restore that copied one table at a time.
///
/// With a `span`, the page stops at the first event that is at least so far past the first cursor.
/// That event is in the page whatever its key is, so that the next read can start from it.
pub(crate) async fn read(
    context: &SessionContext,
    cursors: &[Cursor],
    filter: &str,
    span: Option<i64>,
) -> Result<Page, Failure> {
    let positions: BTreeSet<i64> = cursors.iter().map(|cursor| cursor.position).collect();
    let first = positions.first().copied().unwrap_or_default();
    let positions: Vec<String> = positions.iter().map(i64::to_string).collect();
    let of_end =
        |column| format!("(SELECT m.{column} FROM {} m WHERE m.id = 1)", context.names.meta);
    let stop = span.map(|span| first + span);
    let Stop { or_stop, until_stop, if_wanted } =
        stop.map(|stop| Stop::at(stop, context, filter)).unwrap_or_default();
    let value = format!("CASE WHEN log_position > {first}{if_wanted} THEN data_value END");
    // `CASE` keeps PostgreSQL's planner from estimating each term, which is a fifth of a poll's cost.
    let query = format!(
        "SELECT {}, log_position, commit_id, writer_id, {} AS end_position, {} AS end_commit, \
                CASE WHEN data_value IS NULL THEN 1 ELSE 0 END \
         FROM {} \
         WHERE log_position >= {first}{until_stop} \
           AND CASE WHEN log_position IN ({}) OR {filter}{or_stop} THEN TRUE ELSE FALSE END \
         ORDER BY log_position LIMIT {PAGE_ROWS}",
        context.entry_columns(&value),
        of_end("log_position"),
        of_end("commit_id"),
        context.names.events,
        positions.join(", "),
    );
    let [page] = exactly(context.pool.query(vec![query], Freshness::Any).await?)?;

    let logged = |row: &Row| {
        let cursor = cursor(row, 5)?;
        let change = match row.bytes(1) {
            _ if cursor.position == first => None,
            Some(_) => rows::entry(row)?.map(Change::Put),
            None if row.number(10)? == 1 => rows::key(row).map(Change::Delete),
            None => None,
        };
        Ok(LogEvent { cursor, change, is_own: row.number(7)? == context.id })
    };
    let Some(end) = page.rows.first().map(|row| cursor(row, 8)).transpose()? else {
        return Ok(Page::default());
    };
    let mut events: Vec<_> = page.rows.iter().map(logged).collect::<Result<_, Failure>>()?;
    events.retain(|event| event.cursor.position <= end.position);
    let Some(last) = events.last().map(|event| event.cursor.position) else {
        return Ok(Page::default());
    };
    let has_passed_end = events.len() < page.rows.len();
    let is_full = page.is_truncated || page.rows.len() == PAGE_ROWS;
    let has_stopped = stop.is_some_and(|stop| (stop..end.position).contains(&last));
    let is_whole = has_passed_end || !(is_full || has_stopped);
    Ok(Page { events, end: is_whole.then_some(end), unread: end.position - last })
}

fn cursor(row: &Row, column: usize) -> Result<Cursor, Failure> {
    Ok(Cursor { position: row.number(column)?, commit_id: row.number(column + 1)? })
}

/// A condition that holds for the events of the keys that are covered, and for deletes in `queues`.
pub(crate) fn filter<'k>(
    context: &SessionContext,
    Coverage { keys, directories, .. }: &Coverage,
    queues: impl Iterator<Item = &'k Key>,
) -> String {
    let mut terms: Vec<String> =
        directories.iter().map(|it| format!("({})", context.below(it))).collect();
    terms.extend(queues.map(|it| format!("({} AND data_value IS NULL)", context.below(it))));
    if !keys.is_empty() {
        terms.push(format!("data_key IN ({})", context.keys(keys)));
    }
    terms.join(" OR ")
}
