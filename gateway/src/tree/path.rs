//! ZooKeeper's rules for paths, and the order in which the tree keeps them.

use serde::{Deserialize, Serialize};

pub(crate) const ROOT: &str = "/";
pub(super) const SYSTEM: &str = "/zookeeper";
pub(crate) const CONFIG: &str = "/zookeeper/config";
pub(crate) const QUOTA: &str = "/zookeeper/quota";

/// A path with its last slash replaced by a NUL, which no valid path contains. In the byte order of
/// these keys, the children of one node are next to each other, so a node needs no list of them.
/// The root's key is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct NodeKey(Box<str>);

impl NodeKey {
    /// The key of any text. Text that is no valid path gives a key that no node has, except that
    /// the empty text names the root, as in ZooKeeper.
    pub(crate) fn of(path: &str) -> Self {
        match path.rsplit_once('/') {
            _ if path.is_empty() || path == ROOT => Self::default(),
            Some((parent, name)) => Self([parent, "\0", name].concat().into()),
            None => Self("?".into()),
        }
    }

    pub(crate) fn path(&self) -> String {
        if self.0.is_empty() { ROOT.to_owned() } else { self.0.replacen('\0', "/", 1) }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn name(&self) -> &str {
        self.0.rsplit_once('\0').map_or("", |(_, name)| name)
    }

    /// The parent's path, which is empty for a child of the root. The root has none.
    pub(super) fn parent_path(&self) -> Option<&str> {
        self.0.split_once('\0').map(|(parent, _)| parent)
    }

    /// The keys of a node's children.
    pub(super) fn children_of(path: &str) -> std::ops::Range<Self> {
        Self::between(path, "\0", "\x01")
    }

    /// The keys of the descendants that are not children.
    pub(super) fn deeper_descendants_of(path: &str) -> std::ops::Range<Self> {
        Self::between(path, "/", "0")
    }

    fn between(path: &str, first: &str, end: &str) -> std::ops::Range<Self> {
        let path = if path == ROOT { "" } else { path };
        Self([path, first].concat().into())..Self([path, end].concat().into())
    }
}

/// The text before the last slash, or the root. `None` if there is no slash.
pub(crate) fn parent(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(parent, _)| if parent.is_empty() { ROOT } else { parent })
}

/// The path, then its parent, and so on up to the root.
pub(crate) fn and_ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |&below| parent(below).filter(|_| below != ROOT))
}

/// Whether the node is one of those that always exist.
pub(crate) fn is_built_in(path: &str) -> bool {
    [ROOT, SYSTEM, CONFIG, QUOTA].contains(&path)
}

pub(super) fn is_valid(path: &str) -> bool {
    // Java checks UTF-16 units and refuses surrogates, so it refuses all above U+FFFF too.
    let is_forbidden =
        |c| matches!(c, '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(is_forbidden);
    path == ROOT || path.strip_prefix('/').is_some_and(|names| names.split('/').all(is_name))
}
