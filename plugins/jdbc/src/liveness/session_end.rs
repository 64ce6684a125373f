//! The transaction that ends one session: when it closes, is overdue, or is evicted.

use rollkeep_api::Result;

use crate::{
    changes::log,
    connect::rows::{self, exactly},
    context::{session_context::SessionContext, signals::Hint},
    write::transaction::{LogAdvance, SqlTransaction},
};

/// If a session has this many keys or more, its end wakes every reader.
const HINTED_KEYS: usize = 64;

/// Which sessions [`end_session`] ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    Overdue,
    Always,
}

/// Deletes a session's row and, in the same transaction, its keys.
///
/// A heartbeat locks that row too. So either it renews the session first, and the row is no longer
/// overdue here, or it finds no row.
pub(crate) async fn end_session(context: &SessionContext, id: i64, when: When) -> Result<()> {
    let SessionContext { dialect, names, .. } = context;
    let overdue = match when {
        When::Overdue => format!("AND expire_time < {}", dialect.now),
        When::Always => String::new(),
    };
    let owned = format!("FROM {} WHERE client_id = {id}", names.data);
    let reads = vec![
        format!("DELETE FROM {} WHERE id = {id} {overdue}", names.heartbeats),
        format!("SELECT COUNT(*) {owned}"),
        format!("SELECT {} {owned} LIMIT {HINTED_KEYS}", context.output("data_key")),
    ];
    let (transaction, results) = SqlTransaction::begin(context, reads).await?;
    let [deleted, count, keys] = exactly(results)?;
    if deleted.changed == 0 {
        transaction.roll_back().await;
        return Ok(());
    }
    let count = count.rows.first().map_or(Ok(0), |row| row.number(0))?;
    if count == 0 {
        return transaction.commit(Vec::new(), None).await;
    }

    let (start, width, revision) = (transaction.position, log::width(0), transaction.revision + 1);
    let writes = vec![
        format!(
            "INSERT INTO {} ({}) \
             SELECT {start} + {width} * ROW_NUMBER() OVER (ORDER BY create_revision), data_key, \
               NULL, {revision}, 0, NULL, {} {owned}",
            names.events,
            log::COLUMNS,
            transaction.log_origin()
        ),
        format!("DELETE {owned}"),
    ];
    let hint = match keys.rows.len() {
        HINTED_KEYS => Hint::Anywhere,
        _ => Hint::about(&keys.rows.iter().filter_map(rows::key).collect::<Vec<_>>()),
    };
    let advance = LogAdvance { revision, position: start + width * count, hint };
    transaction.commit(writes, Some(advance)).await
}
