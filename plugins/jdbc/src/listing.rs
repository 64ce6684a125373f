//! Reads of the data table.

use std::collections::BTreeSet;

use async_stream::try_stream;
use futures::StreamExt;
use rollkeep_api::{Depth, Entry, Key, Pages, Result};

use crate::{
    connect::{
        failure::Failure,
        pool::Freshness,
        rows::{self, Answer, exactly},
    },
    context::session_context::Store,
};

pub(crate) const PAGE_ROWS: usize = 1000;
/// The size of a page that skips subtrees, while most of what it reads is in them.
const SKIPPING_ROWS: usize = 32;

pub(crate) fn get_query(store: &Store, key: &Key) -> String {
    let (columns, key) = (store.entry_columns("data_value"), store.key(key));
    format!("SELECT {columns} FROM {} WHERE data_key = {key}", store.names.data)
}

pub(crate) fn entries(answer: &Answer) -> Result<Vec<Entry>, Failure> {
    answer.rows.iter().filter_map(|row| rows::entry(row).transpose()).collect()
}

pub(crate) async fn get(store: &Store, key: &Key) -> Result<Option<Entry>> {
    Ok(entries(&read(store, get_query(store, key)).await?)?.pop())
}

pub(crate) fn list<'a>(store: &'a Store, under: &Key, depth: Depth) -> Pages<'a> {
    let mut walk = Walk::new(under.clone(), depth);
    let columns = store.entry_columns("data_value");
    try_stream! {
        while let Some(page) = walk.next(store, &columns).await? {
            yield entries(&page)?;
        }
    }
    .boxed()
}

pub(crate) async fn children(store: &Store, under: &Key) -> Result<BTreeSet<String>> {
    let mut walk = Walk::new(under.clone(), Depth::Children);
    let mut names = BTreeSet::new();
    while let Some(page) = walk.next(store, &store.output("data_key")).await? {
        let keys = page.rows.iter().filter_map(rows::key);
        names.extend(keys.filter_map(|key| Some(child_towards(under, &key)?.name().to_owned())));
    }
    Ok(names)
}

/// A pass over the keys below one, in order, a page at a time.
pub(crate) struct Walk {
    under: Key,
    depth: Depth,
    /// Where the next page starts; `None` after the last.
    from: Option<Vec<u8>>,
    rows: usize,
}

impl Walk {
    pub fn new(under: Key, depth: Depth) -> Self {
        let rows = if depth == Depth::All { PAGE_ROWS } else { 4 * SKIPPING_ROWS };
        Self { from: Some(under.prefix().into()), under, depth, rows }
    }

    /// The query for the next page. The first of the columns is the key.
    pub fn query(&self, store: &Store, columns: &str) -> Option<String> {
        let range = store.between(self.from.as_ref()?, self.under.prefix_end());
        let (data, rows) = (&store.names.data, self.rows);
        Some(format!("SELECT {columns} FROM {data} WHERE {range} ORDER BY data_key LIMIT {rows}"))
    }

    /// Moves past the answer to [`Self::query`], and past the subtree that it ends in, if only
    /// children are wanted.
    pub fn advance(&mut self, page: &Answer) {
        let last = page.rows.last().filter(|_| page.is_cut || page.rows.len() == self.rows);
        self.from = last.and_then(|row| row.bytes(0)).map(|key| [&key[..], &[0]].concat());
        if self.depth == Depth::Children {
            let deep = last.and_then(rows::key).filter(|key| !key.is_child_of(&self.under));
            let subtree = deep.and_then(|key| child_towards(&self.under, &key));
            let keys = page.rows.iter().filter_map(rows::key);
            let skipped = subtree.as_ref().map_or(0, |it| keys.filter(|k| k.is_below(it)).count());
            let is_wasteful = 2 * skipped > self.rows;
            self.rows = if is_wasteful { SKIPPING_ROWS } else { PAGE_ROWS.min(4 * self.rows) };
            self.from = subtree.map(|subtree| subtree.prefix_end().into()).or(self.from.take());
        }
    }

    pub async fn next(&mut self, store: &Store, columns: &str) -> Result<Option<Answer>> {
        let Some(query) = self.query(store, columns) else { return Ok(None) };
        let page = read(store, query).await?;
        self.advance(&page);
        Ok(Some(page))
    }
}

async fn read(store: &Store, query: String) -> Result<Answer> {
    store.ensure_live()?;
    let [answer] = exactly(store.pool.query(vec![query], Freshness::Latest).await?)?;
    Ok(answer)
}

/// The child of `under` that `key` is, or is below.
fn child_towards(under: &Key, key: &Key) -> Option<Key> {
    std::iter::once(key.clone()).chain(key.ancestors()).find(|key| key.is_child_of(under))
}
