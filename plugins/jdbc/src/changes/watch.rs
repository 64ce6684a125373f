//! One watch: a snapshot of the data table, then the log from just before it.
//!
//! The snapshot's pages are read at different times. Replaying the log over them makes it exact,
//! and only then does the reader say that the watch is in sync.

use std::sync::Arc;

use async_stream::try_stream;
use futures::StreamExt;
use rollkeep_api::{Change, Changes, Depth, Result, Scope, Watch};

use crate::{
    changes::{
        log::{self, Cursor},
        reader::ReaderHandle,
    },
    connect::{
        failure::Failure,
        pool::Freshness,
        rows::{StatementResult, last_result},
    },
    context::session_context::SessionContext,
    listing::{self, Walk},
};

pub(crate) async fn start(
    context: Arc<SessionContext>,
    reader: Arc<ReaderHandle>,
    watch: Watch,
) -> Result<Changes> {
    context.ensure_live()?;
    let columns = context.entry_columns("data_value");
    let mut walk = (watch.scope != Scope::Key).then(|| Walk::new(watch.key.clone(), Depth::All));
    let mut script = vec![log::end_query(&context)];
    if watch.scope != Scope::Descendants {
        script.push(listing::get_query(&context, &watch.key));
    }
    script.extend(walk.as_ref().and_then(|walk| walk.query(&context, &columns)));

    let (results, end) = read(&context, script).await?;
    let mut results = results.into_iter();
    let cursor = log::end(&context, &results.next().unwrap_or_default())?;
    let pages: Vec<_> = results.collect();
    if let (Some(walk), Some(page)) = (&mut walk, pages.last()) {
        walk.advance(page);
    }

    let ended = context.ended.clone().cancelled_owned();
    let changes = try_stream! {
        let mut ends = vec![end];
        for page in pages {
            for entry in listing::entries(&page)? {
                yield Change::Put(entry);
            }
        }
        while let Some(walk) = &mut walk {
            let Some(script) = walk.script(&context, &columns) else { break };
            let (results, end) = read(&context, script).await?;
            let page = last_result(results)?;
            walk.advance(&page);
            ends.push(end);
            for entry in listing::entries(&page)? {
                yield Change::Put(entry);
            }
        }
        ends.retain(|&end| end != cursor);

        let mut queue = reader.follow(watch, cursor).await.ok_or_else(|| context.expire())?;
        while let Some(page) = queue.next(&context).await {
            for change in page? {
                // A page of the snapshot may contain a write after `cursor` that a failover has
                // since lost.
                if change == Change::Synced && !ends.is_empty() {
                    log::contains_all(&context, &ends).await?.then_some(()).ok_or_else(log::gap)?;
                }
                yield change;
            }
        }
    };
    Ok(changes.take_until(ended).boxed())
}

/// A watch on a store that was never set up. It is in sync at once, with no keys. When the tables
/// exist, it follows the log from its start.
pub(crate) fn start_empty(
    context: Arc<SessionContext>,
    reader: Arc<ReaderHandle>,
    watch: Watch,
) -> Changes {
    let ended = context.ended.clone().cancelled_owned();
    let changes = try_stream! {
        yield Change::Synced;
        context.is_set_up.wait().await;
        let mut queue = reader.follow(watch, Cursor::START).await.ok_or_else(|| context.expire())?;
        while let Some(page) = queue.next(&context).await {
            for change in page?.into_iter().filter(|change| *change != Change::Synced) {
                yield change;
            }
        }
    };
    changes.take_until(ended).boxed()
}

/// Runs a script, and also returns the end of the log just after it.
async fn read(
    context: &SessionContext,
    mut script: Vec<String>,
) -> Result<(Vec<StatementResult>, Cursor), Failure> {
    script.push(log::end_query(context));
    let mut results = context.pool.query(script, Freshness::Latest).await?;
    let end = match results.pop_if(|last| !last.is_truncated) {
        Some(end) => log::end(context, &end)?,
        None => log::read_end(context).await?,
    };
    Ok((results, end))
}
