//! Reads past changes from the log.
//!
//! One query finds the first event that is wanted. Each page then reads the next range of
//! positions. So the server reads each event about once, however few of them are in the scope.

use std::time::UNIX_EPOCH;

use async_stream::try_stream;
use futures::StreamExt;
use rollkeep_api::{Error, ErrorKind, HistoryPage, HistoryPages, PastChange, Result, Since, Watch};

use crate::{
    changes::{coverage::Coverage, log},
    connect::{
        failure::Failure,
        pool::Freshness,
        rows::{self, Row, exactly},
    },
    context::session_context::SessionContext,
    listing::{self, PAGE_ROWS},
};

/// The most positions that one page covers. This limits both the rows that its query reads and the
/// size of its result, so the result is never truncated.
const PAGE_BYTES: i64 = 4 << 20;

/// The part of the log that is still to be read.
struct Range {
    /// The first position; `None` if nothing is left.
    from: Option<i64>,
    /// The end of the log when the history began.
    end: i64,
    /// Whether events that are wanted may have been trimmed just before `from`.
    follows_gap: bool,
}

pub(crate) fn read<'a>(
    context: &'a SessionContext,
    watch: &Watch,
    since: Since,
) -> HistoryPages<'a> {
    let mut coverage = Coverage::new(usize::MAX);
    coverage.add(&watch.key, watch.scope);
    let filter = log::filter(context, &coverage, std::iter::empty());
    try_stream! {
        let mut range = Range::find(context, since).await?;
        while let Some(page) = range.next_page(context, &filter).await? {
            yield page;
        }
    }
    .boxed()
}

impl Range {
    /// The times in the log are not strictly in order. So the range has every event after the first
    /// that is recent enough, and the history has no holes.
    async fn find(context: &SessionContext, since: Since) -> Result<Self> {
        let SessionContext { dialect, names, .. } = context;
        let is_wanted = match since {
            Since::Version(version) => {
                format!("e.revision >= {}", i64::try_from(version.get()).unwrap_or(i64::MAX))
            }
            // The clock is in a subquery so that it is read once, not for each row.
            Since::Ago(ago) => {
                let ago = i64::try_from(ago.as_millis()).unwrap_or(i64::MAX);
                format!("e.create_time >= (SELECT {} - {ago})", dialect.now)
            }
            _ => {
                let message = format!("this back end cannot begin a history at {since:?}");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        // The last column is the position of the oldest event. It is 0 if that is the first change
        // that the store ever had, since only the row from set-up was before it.
        let query = format!(
            "SELECT m.log_position, \
               (SELECT e.log_position FROM {events} e WHERE e.log_position > 0 AND {is_wanted} \
                ORDER BY e.log_position LIMIT 1), \
               (SELECT CASE WHEN e.revision = 1 AND e.log_position = \
                                 {width} + LENGTH(e.data_key) + LENGTH(e.data_value) \
                            THEN 0 ELSE e.log_position END \
                FROM {events} e ORDER BY e.log_position LIMIT 1) \
             FROM {} m WHERE m.id = 1",
            names.meta,
            events = names.events,
            width = log::width(0)
        );
        let found = listing::read(context, query).await?;
        let row = found.rows.first().ok_or_else(|| log::no_revision_row(context))?;
        let (end, from, oldest) =
            (row.number(0)?, row.optional_number(1)?, row.optional_number(2)?);
        Ok(Self { from: from.filter(|&from| from <= end), end, follows_gap: from == oldest })
    }

    async fn next_page(
        &mut self,
        context: &SessionContext,
        filter: &str,
    ) -> Result<Option<HistoryPage>> {
        context.ensure_live()?;
        let follows_gap = std::mem::take(&mut self.follows_gap);
        let Some(from) = self.from else {
            return Ok(follows_gap.then(|| HistoryPage::new(Vec::new(), true)));
        };
        let (events, to) = (&context.names.events, self.end.min(from + PAGE_BYTES));
        let script = vec![
            format!(
                "SELECT {}, log_position, create_time FROM {events} \
                 WHERE log_position >= {from} AND log_position <= {to} AND ({filter}) \
                 ORDER BY log_position LIMIT {PAGE_ROWS}",
                context.entry_columns("data_value")
            ),
            // This runs second. So if the log still reaches back to `from`, the page is complete.
            format!("SELECT MIN(log_position) FROM {events}"),
        ];
        let [page, oldest] = exactly(context.pool.query(script, Freshness::Latest).await?)?;
        let oldest = oldest.rows.first().map_or(Ok(None), |row| row.optional_number(0))?;
        let last = page.rows.get(PAGE_ROWS - 1).map_or(Ok(to), |row| row.number(5))?;
        self.from = Some(last + 1).filter(|&next| next <= self.end);

        let changes = page.rows.iter().filter_map(|row| past_change(row).transpose());
        let was_trimmed = oldest.is_none_or(|oldest| oldest > from);
        Ok(Some(HistoryPage::new(changes.collect::<Result<_, _>>()?, follows_gap || was_trimmed)))
    }
}

fn past_change(row: &Row) -> Result<Option<PastChange>, Failure> {
    let Some(entry) = rows::entry(row)? else { return Ok(None) };
    let change = match row.bytes(1) {
        Some(_) => PastChange::put(entry),
        None => PastChange::delete(entry.key, entry.version),
    };
    Ok(Some(change.with_time(UNIX_EPOCH + row.duration(6)?)))
}
