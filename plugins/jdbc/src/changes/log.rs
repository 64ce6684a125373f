//! The change log: places in it, reading it and trimming it.
//!
//! An event's position is the last one's plus its own size. So positions are in commit order, and
//! the distance between two says how much the log holds there. Trimming removes the oldest events
//! first: while the event at a reader's place is there, so is every later one.

use std::collections::BTreeSet;

use rollkeep_api::{Change, Error, ErrorKind, Key, Scope, Watch};

use crate::{
    connect::{
        failure::{Failure, Fault},
        pool::Freshness,
        rows::{self, Answer, Row, exactly},
    },
    context::session_context::Store,
    listing::PAGE_ROWS,
};

pub(crate) const COLUMNS: &str = "log_position, data_key, data_value, revision, create_revision, \
                                  client_id, commit_id, writer_id, create_time";

/// How much the log grows between two trims for size, and how much one statement trims.
pub(crate) const MILESTONE_BYTES: i64 = 4 << 20;
/// What an event is reckoned to take beside its key and value.
const EVENT_BYTES: i64 = 128;
/// A filter with more terms costs more to plan than it saves.
const MOST_FILTER_TERMS: usize = 256;

/// A place in the log: the event there, and the transaction that wrote it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub position: i64,
    pub commit_id: i64,
}

/// One event, as read.
pub(crate) struct Logged {
    pub place: Place,
    /// `None` where only the place was asked for.
    pub change: Option<Change>,
    pub is_own: bool,
}

/// A stretch of the log.
pub(crate) struct Page {
    pub events: Vec<Logged>,
    /// The end of the log, if the page gets there.
    pub end: Option<Place>,
}

/// The distance from one event to the next, which has this many bytes of key and value.
pub(crate) fn width(bytes: usize) -> i64 {
    EVENT_BYTES + bytes as i64
}

pub(crate) fn passes_milestone(from: i64, to: i64) -> bool {
    from / MILESTONE_BYTES != to / MILESTONE_BYTES
}

pub(crate) fn end_query(store: &Store) -> String {
    format!("SELECT log_position, commit_id FROM {} WHERE id = 1", store.names.meta)
}

/// Reads the answer to [`end_query`].
pub(crate) fn end(store: &Store, answer: &Answer) -> Result<Place, Failure> {
    place(answer.rows.first().ok_or_else(|| no_revision_row(store))?, 0)
}

pub(crate) fn no_revision_row(store: &Store) -> Failure {
    Failure::new(Fault::NoTable, format!("{} is empty", store.names.meta))
}

pub(crate) async fn read_end(store: &Store) -> Result<Place, Failure> {
    let [answer] = exactly(store.pool.query(vec![end_query(store)], Freshness::Any).await?)?;
    end(store, &answer)
}

/// Whether the log has an event at each of these places.
pub(crate) async fn has_all(store: &Store, places: &[Place]) -> Result<bool, Failure> {
    let positions: Vec<String> = places.iter().map(|place| place.position.to_string()).collect();
    let query = format!(
        "SELECT log_position, commit_id FROM {} WHERE log_position IN ({})",
        store.names.events,
        positions.join(", ")
    );
    let [found] = exactly(store.pool.query(vec![query], Freshness::Any).await?)?;
    let found = found.rows.iter().map(|row| place(row, 0)).collect::<Result<Vec<_>, _>>()?;
    Ok(places.iter().all(|place| found.contains(place)))
}

/// The error that ends a watch which may have missed something.
pub(crate) fn gap() -> Error {
    let message = "the change log was trimmed or restored past this watch's place in it";
    Error::new(ErrorKind::Unavailable, message)
}

/// The events at `places`, and those after the first of them that the watches may cover.
///
/// The end of the log is read first, so no event before it can be missing from the page. An
/// event past the end is no part of the log: a restore that went table by table left it there.
pub(crate) async fn read(
    store: &Store,
    places: &BTreeSet<i64>,
    watches: &[&Watch],
) -> Result<Page, Failure> {
    let first = places.first().copied().unwrap_or_default();
    let places: Vec<String> = places.iter().map(i64::to_string).collect();
    let query = format!(
        "SELECT {}, log_position, commit_id, writer_id FROM {} \
         WHERE log_position >= {first} \
           AND log_position <= (SELECT m.log_position FROM {} m WHERE m.id = 1) \
           AND (log_position IN ({}) OR {}) \
         ORDER BY log_position LIMIT {PAGE_ROWS}",
        store.entry_columns(&format!("CASE WHEN log_position > {first} THEN data_value END")),
        store.names.events,
        store.names.meta,
        places.join(", "),
        filter(store, watches)
    );
    let [last, page] =
        exactly(store.pool.query(vec![end_query(store), query], Freshness::Any).await?)?;

    let logged = |row: &Row| {
        let place = place(row, 5)?;
        let change = match row.bytes(1) {
            _ if place.position == first => None,
            Some(_) => rows::entry(row)?.map(Change::Put),
            None => rows::key(row).map(Change::Delete),
        };
        Ok(Logged { place, change, is_own: row.number(7)? == store.id })
    };
    let is_whole = !page.is_cut && page.rows.len() < PAGE_ROWS;
    Ok(Page {
        events: page.rows.iter().map(logged).collect::<Result<_, Failure>>()?,
        end: Some(end(store, &last)?).filter(|_| is_whole),
    })
}

fn place(row: &Row, column: usize) -> Result<Place, Failure> {
    Ok(Place { position: row.number(column)?, commit_id: row.number(column + 1)? })
}

/// A condition that holds for every key that a watch covers. Where there are very many watches, the
/// deepest are replaced by the directories that they are in.
fn filter(store: &Store, watches: &[&Watch]) -> String {
    let keys_of = |unwanted: Scope| -> BTreeSet<Key> {
        let wanted = watches.iter().filter(|watch| watch.scope != unwanted);
        wanted.map(|watch| watch.key.clone()).collect()
    };
    let (mut keys, mut trees) = (keys_of(Scope::Descendants), keys_of(Scope::Key));
    while keys.len() + trees.len() > MOST_FILTER_TERMS {
        let depth = keys.iter().chain(&trees).map(|key| key.segments().count()).max();
        let is_deepest = |key: &Key| Some(key.segments().count()) == depth;
        let mut deepest: Vec<Key> = keys.extract_if(.., is_deepest).collect();
        deepest.extend(trees.extract_if(.., is_deepest));
        trees.extend(deepest.iter().filter_map(Key::parent));
    }
    let mut terms: Vec<String> = trees.iter().map(|it| format!("({})", store.below(it))).collect();
    if !keys.is_empty() {
        terms.push(format!("data_key IN ({})", store.keys(&keys)));
    }
    terms.join(" OR ")
}
