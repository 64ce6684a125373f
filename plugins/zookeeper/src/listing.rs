//! Reads a subtree, many znodes to a request.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use rollkeep_api::{Depth, Entry, Key, Result};
use rollkeep_ensemble::PageSize;

use crate::{
    cleanup_queue::CleanupQueue,
    connection::Connection,
    layout::{self, Node},
};

/// The server builds a reply whole, and a heartbeat waits behind it, even if every value is large.
pub(crate) const PAGE_NODES: usize = 128;
/// How many parents are listed in one request. A reply has all of their children's names.
pub(crate) const PAGE_PARENTS: usize = 64;
/// How many directories are searched for an entry at once.
const SEARCHES: usize = 32;

/// A walk over the znodes below a key. A parent comes before its children.
pub(crate) struct Walk {
    unlisted: Vec<Key>,
    unread: Vec<Key>,
    depth: Depth,
    size: PageSize,
    is_synced: bool,
    met_foreign: bool,
}

impl Walk {
    /// A walk that sees all that the connection has seen.
    pub fn below(key: &Key) -> Self {
        Self {
            unlisted: vec![key.clone()],
            unread: Vec::new(),
            depth: Depth::All,
            size: PageSize::up_to(PAGE_NODES),
            is_synced: true,
            met_foreign: false,
        }
    }

    /// A walk that sees all that has been committed.
    pub fn fresh(key: &Key, depth: Depth) -> Self {
        Self { depth, is_synced: false, ..Self::below(key) }
    }

    /// A walk over these znodes alone.
    pub fn over(keys: Vec<Key>) -> Self {
        Self {
            unlisted: Vec::new(),
            unread: keys,
            depth: Depth::Children,
            ..Self::below(&Key::root())
        }
    }

    pub fn is_finished(&self) -> bool {
        self.unread.is_empty() && self.unlisted.is_empty()
    }

    /// Whether a znode was passed over because it is not a key.
    pub fn met_foreign(&self) -> bool {
        self.met_foreign
    }

    /// The next znodes, or `None` after the last.
    pub async fn page(&mut self, connection: &Connection) -> Result<Option<Vec<(Key, Node)>>> {
        if self.is_finished() {
            return Ok(None);
        }
        if self.unread.is_empty() {
            let synced = (!self.is_synced).then(|| connection.sync());
            let children = connection.children(&take(&mut self.unlisted, PAGE_PARENTS)).await?;
            if let Some(synced) = synced {
                synced.await?;
                self.is_synced = true;
            }
            self.met_foreign |= children.contains(&None);
            self.unread.extend(children.into_iter().flatten());
        }
        let keys = take(&mut self.unread, self.size.get());
        let nodes = connection.nodes(&keys).await?;
        if !keys.is_empty() {
            self.size.observe(keys.len(), nodes.iter().flatten().map(|it| it.data.len()).sum());
        }
        let page: Vec<_> =
            keys.into_iter().zip(nodes).filter_map(|(key, node)| Some((key, node?))).collect();
        if self.depth == Depth::All {
            let parents = page.iter().filter(|(_, node)| node.stat.num_children > 0);
            self.unlisted.extend(parents.map(|(key, _)| key.clone()));
        }
        Ok(Some(page))
    }

    /// The entries of the next page. Its empty directories are queued for cleanup.
    pub async fn entries(
        &mut self,
        connection: &Connection,
        cleanup: &CleanupQueue,
    ) -> Result<Option<Vec<Entry>>> {
        let Some(page) = self.page(connection).await? else { return Ok(None) };
        cleanup.note_empty(&page);
        Ok(Some(page.iter().filter_map(|(key, node)| node.entry(key)).collect()))
    }
}

fn take(keys: &mut Vec<Key>, most: usize) -> Vec<Key> {
    keys.split_off(keys.len().saturating_sub(most))
}

/// The names of the child znodes that are entries, or have one below them.
pub(crate) async fn children(
    connection: &Connection,
    cleanup: &CleanupQueue,
    under: &Key,
) -> Result<BTreeSet<String>> {
    let (mut names, mut directories) = (BTreeSet::new(), Vec::new());
    let mut walk = Walk::fresh(under, Depth::Children);
    while let Some(page) = walk.page(connection).await? {
        cleanup.note_empty(&page);
        for (key, node) in page {
            if !layout::is_directory(&node.stat) {
                names.insert(key.name().to_owned());
            } else if node.stat.num_children > 0 {
                directories.push(key);
            }
        }
    }
    let search = |directory: Key| async move {
        let mut walk = Walk::below(&directory);
        while let Some(entries) = walk.entries(connection, cleanup).await? {
            if !entries.is_empty() {
                return Ok(Some(directory.name().to_owned()));
            }
        }
        Result::Ok(None)
    };
    let found = stream::iter(directories).map(search).buffer_unordered(SEARCHES);
    names.extend(found.try_collect::<Vec<_>>().await?.into_iter().flatten());
    Ok(names)
}
