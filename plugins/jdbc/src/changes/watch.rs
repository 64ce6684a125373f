//! One watch: a snapshot of the data table, then the log from just before it.
//!
//! The snapshot's pages are read at different times. Replaying the log over them makes it exact,
//! and only then does the reader say that the watch is in sync.

use std::sync::Arc;

use async_stream::try_stream;
use futures::StreamExt;
use rollkeep_api::{Change, Changes, Depth, Result, Scope, Watch};
use tokio::sync::mpsc;

use crate::{
    changes::{
        log::{self, Place},
        reader::Follower,
    },
    connect::{
        failure::Failure,
        pool::Freshness,
        rows::{Answer, exactly},
    },
    context::session_context::Store,
    listing::{self, Walk},
};

/// How many pages of the log wait for a watch. Past that, the log itself is its buffer.
const QUEUED_PAGES: usize = 8;

pub(crate) async fn start(
    store: Arc<Store>,
    reader: mpsc::Sender<Follower>,
    watch: Watch,
) -> Result<Changes> {
    store.ensure_live()?;
    let columns = store.entry_columns("data_value");
    let mut walk = (watch.scope != Scope::Key).then(|| Walk::new(watch.key.clone(), Depth::All));
    let mut script = vec![log::end_query(&store)];
    if watch.scope != Scope::Descendants {
        script.push(listing::get_query(&store, &watch.key));
    }
    script.extend(walk.as_ref().and_then(|walk| walk.query(&store, &columns)));

    let (answers, end) = read(&store, script).await?;
    let mut answers = answers.into_iter();
    let place = log::end(&store, &answers.next().unwrap_or_default())?;
    let pages: Vec<_> = answers.collect();
    if let (Some(walk), Some(page)) = (&mut walk, pages.last()) {
        walk.advance(page);
    }

    let ended = store.ended.clone().cancelled_owned();
    let changes = try_stream! {
        let mut ends = vec![end];
        for page in pages {
            for entry in listing::entries(&page)? {
                yield Change::Put(entry);
            }
        }
        while let Some(walk) = &mut walk {
            let Some(query) = walk.query(&store, &columns) else { break };
            let (answers, end) = read(&store, vec![query]).await?;
            let [page] = exactly(answers)?;
            walk.advance(&page);
            ends.push(end);
            for entry in listing::entries(&page)? {
                yield Change::Put(entry);
            }
        }
        ends.retain(|&end| end != place);

        let (sender, mut queue) = mpsc::channel(QUEUED_PAGES);
        reader.send(Follower::new(watch, place, sender)).await.map_err(|_| store.expire())?;
        while let Some(page) = queue.recv().await {
            // The reader passes over a watch whose queue is full.
            if queue.len() + 1 >= QUEUED_PAGES {
                store.bell.due.notify_one();
            }
            for change in page? {
                // A page may show a write after `place` that a failover has lost since.
                if change == Change::Synced && !ends.is_empty() {
                    log::has_all(&store, &ends).await?.then_some(()).ok_or_else(log::gap)?;
                }
                yield change;
            }
        }
    };
    Ok(changes.take_until(ended).boxed())
}

/// Runs a script, and also gives the end of the log just after it.
async fn read(store: &Store, mut script: Vec<String>) -> Result<(Vec<Answer>, Place), Failure> {
    script.push(log::end_query(store));
    let mut answers = store.pool.query(script, Freshness::Latest).await?;
    let end = match answers.pop_if(|last| !last.is_cut) {
        Some(end) => log::end(store, &end)?,
        None => log::read_end(store).await?,
    };
    Ok((answers, end))
}
