//! Reads of the data table.

use std::collections::BTreeSet;

use async_stream::try_stream;
use futures::StreamExt;
use rollkeep_api::{Depth, Entry, Key, Pages, Result, Version};

use crate::{
    connect::{
        failure::Failure,
        pool::Freshness,
        rows::{self, StatementResult, exactly, last_result},
    },
    context::session_context::SessionContext,
};

pub(crate) const PAGE_ROWS: usize = 1000;
/// The page size when only children are wanted and most rows belong to deeper keys.
const SKIPPING_ROWS: usize = 32;

pub(crate) fn get_query(context: &SessionContext, key: &Key) -> String {
    let (columns, key) = (context.entry_columns("data_value"), context.key(key));
    format!("SELECT {columns} FROM {} WHERE data_key = {key}", context.names.data)
}

pub(crate) fn entries(result: &StatementResult) -> Result<Vec<Entry>, Failure> {
    result.rows.iter().filter_map(|row| rows::entry(row).transpose()).collect()
}

pub(crate) async fn get(context: &SessionContext, key: &Key) -> Result<Option<Entry>> {
    Ok(entries(&read(context, get_query(context, key)).await?)?.pop())
}

pub(crate) fn list(context: &SessionContext, mut walk: Walk) -> Pages<'_> {
    let columns = context.entry_columns("data_value");
    try_stream! {
        while let Some(page) = walk.next(context, &columns).await? {
            yield entries(&page)?;
        }
    }
    .boxed()
}

pub(crate) async fn children(context: &SessionContext, under: &Key) -> Result<BTreeSet<String>> {
    let mut walk = Walk::new(under.clone(), Depth::Children);
    let mut names = BTreeSet::new();
    while let Some(page) = walk.next(context, &context.output("data_key")).await? {
        let keys = page.rows.iter().filter_map(rows::key);
        names.extend(keys.filter_map(|key| Some(child_towards(under, &key)?.name().to_owned())));
    }
    Ok(names)
}

/// Reads the keys below one key, in order, one page at a time.
pub(crate) struct Walk {
    under: Key,
    depth: Depth,
    /// Where the next page starts; `None` after the last.
    from: Option<Vec<u8>>,
    is_first_page: bool,
    rows: usize,
    /// If set, the keys that were created after this version are left out.
    created_until: Option<Version>,
}

impl Walk {
    pub fn new(under: Key, depth: Depth) -> Self {
        let rows = if depth == Depth::All { PAGE_ROWS } else { 4 * SKIPPING_ROWS };
        let from = Some(under.prefix().into());
        Self { under, depth, from, is_first_page: true, rows, created_until: None }
    }

    pub fn created_until(self, version: Version) -> Self {
        Self { created_until: Some(version), ..self }
    }

    /// The query for the next page. The first of the columns is the key.
    pub fn query(&self, context: &SessionContext, columns: &str) -> Option<String> {
        let mut range = context.between(self.from.as_ref()?, self.under.prefix_end());
        range.extend(self.created_until.map(|it| format!(" AND create_revision <= {it}")));
        let (data, rows) = (&context.names.data, self.rows);
        Some(format!("SELECT {columns} FROM {data} WHERE {range} ORDER BY data_key LIMIT {rows}"))
    }

    /// [`Self::query`], after the statements that keep a long listing cheap. The first page goes
    /// without them, because most listings have only that one.
    pub fn script(&self, context: &SessionContext, columns: &str) -> Option<Vec<String>> {
        let setting = context.dialect.avoid_sorting.filter(|_| !self.is_first_page);
        Some(
            setting.map(str::to_owned).into_iter().chain([self.query(context, columns)?]).collect(),
        )
    }

    /// Moves the start of the next page past `page`, the result of [`Self::query`]. If only
    /// children are wanted, it also skips the rest of the subtree in which the page ends.
    pub fn advance(&mut self, page: &StatementResult) {
        self.is_first_page = false;
        let last = page.rows.last().filter(|_| page.is_truncated || page.rows.len() == self.rows);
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

    pub async fn next(
        &mut self,
        context: &SessionContext,
        columns: &str,
    ) -> Result<Option<StatementResult>> {
        let Some(script) = self.script(context, columns) else { return Ok(None) };
        context.ensure_live()?;
        let page = last_result(context.pool.query(script, Freshness::Latest).await?)?;
        self.advance(&page);
        Ok(Some(page))
    }
}

/// Runs one query on the server that has the latest writes.
pub(crate) async fn read(context: &SessionContext, query: String) -> Result<StatementResult> {
    context.ensure_live()?;
    let [result] = exactly(context.pool.query(vec![query], Freshness::Latest).await?)?;
    Ok(result)
}

/// The child of `under` that `key` is, or is below.
fn child_towards(under: &Key, key: &Key) -> Option<Key> {
    std::iter::once(key.clone()).chain(key.ancestors()).find(|key| key.is_child_of(under))
}
