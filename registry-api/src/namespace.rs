use std::fmt;

use crate::{error::Result, key::Key, limits};

/// A path prefix that keeps clusters apart when they share a store.
///
/// The client adds the prefix to each key that it sends, and removes it from each key that it
/// receives. So a back end rarely needs this type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespace {
    root: Key,
    relative: bool,
}

impl Namespace {
    /// Parses the value of the setting `namespace`. Empty text and `/` both mean that there is no
    /// prefix.
    pub fn parse(text: &str) -> Result<Self> {
        let (bytes, segments) = (limits::NAMESPACE_BYTES, limits::NAMESPACE_SEGMENTS);
        let root = Key::parse_within(text, "namespace", bytes, segments)?;
        let relative = !root.is_root() && !text.starts_with('/');
        Ok(Self { root, relative })
    }

    /// The prefix as a key. Every key of the namespace is stored below it.
    pub fn root(&self) -> &Key {
        &self.root
    }

    /// Whether the namespace was written without a leading slash. A store whose keys are plain
    /// strings, such as etcd, then also stores them without one.
    pub fn is_relative(&self) -> bool {
        self.relative
    }

    /// Adds the prefix to an application's key, which gives the key as it is stored.
    pub fn enter(&self, key: &Key) -> Key {
        if self.root.is_root() {
            return key.clone();
        }
        Key::from_stem(&format!("{}{}", self.root, key.stem()))
    }

    /// Removes the prefix from a stored key, which gives the key as applications see it.
    ///
    /// Returns `None` for a key that an application could not have written: one outside the
    /// namespace, the namespace's root, or one that exceeds the limits.
    pub fn leave(&self, stored: &Key) -> Option<Key> {
        Key::parse(stored.path_from(&self.root)?).ok()
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self { root: Key::root(), relative: false }
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.root.as_str()[usize::from(self.relative)..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_back_as_they_went_in() {
        let key = Key::parse("/a/b").unwrap();
        for (text, stored) in [("", "/a/b"), ("prod/", "/prod/a/b"), ("/x/y", "/x/y/a/b")] {
            let namespace = Namespace::parse(text).unwrap();
            assert_eq!(namespace.enter(&key), stored);
            assert_eq!(namespace.leave(&namespace.enter(&key)), Some(key.clone()));
            assert_eq!(&namespace.enter(&Key::root()), namespace.root());
        }
    }

    #[test]
    fn a_neighbours_key_is_outside() {
        let namespace = Namespace::parse("prod").unwrap();
        assert_eq!(namespace.leave(&Key::parse("/production/a").unwrap()), None);
        assert_eq!(namespace.leave(namespace.root()), None);
    }
}
