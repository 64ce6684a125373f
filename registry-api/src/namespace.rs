use std::fmt;

use crate::{error::Result, key::Key, limits};

/// A path prefix that separates clusters sharing a store.
///
/// The client adds and removes it, so a back end sees whole keys and rarely needs this type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespace {
    root: Key,
    relative: bool,
}

impl Namespace {
    /// Reads a namespace as configured. Empty text and `/` mean none.
    pub fn parse(text: &str) -> Result<Self> {
        let (bytes, segments) = (limits::NAMESPACE_BYTES, limits::NAMESPACE_SEGMENTS);
        let root = Key::parse_within(text, "namespace", bytes, segments)?;
        let relative = !root.is_root() && !text.starts_with('/');
        Ok(Self { root, relative })
    }

    /// The stored key that all of the namespace is below.
    pub fn root(&self) -> &Key {
        &self.root
    }

    /// Whether it was written without a leading slash, which a store with flat keys keeps.
    pub fn is_relative(&self) -> bool {
        self.relative
    }

    /// The key as it is stored.
    pub fn enter(&self, key: &Key) -> Key {
        if self.root.is_root() {
            return key.clone();
        }
        Key::from_stem(&format!("{}{}", self.root, key.stem()))
    }

    /// The key as applications see it. `None` for what they could not have written: a key outside
    /// the namespace, its root, or one past the limits.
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
