use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, ErrorKind, Result},
    limits,
};

/// The name of an entry: an absolute path such as `/nodes/worker-1`.
///
/// The parts between the slashes are called segments. Keys are UTF-8, and are compared byte for
/// byte.
///
/// ```
/// # use rollkeep_api::Key;
/// let key = Key::parse("nodes//worker-1/")?;
/// assert_eq!(key.as_str(), "/nodes/worker-1");
/// assert!(key.is_below(&Key::parse("/nodes")?));
/// assert!(!key.is_below(&Key::parse("/node")?));
/// # Ok::<(), rollkeep_api::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Key(Arc<str>);

impl Key {
    /// The root, `/`. It can be listed and watched, but holds no value.
    pub fn root() -> Self {
        Self("/".into())
    }

    /// Parses a key. Extra and missing slashes do not matter: `a/b`, `/a//b` and `/a/b/` all mean
    /// `/a/b`.
    ///
    /// Fails with [`InvalidInput`](ErrorKind::InvalidInput) for the segments `.` and `..`, for
    /// characters that ZooKeeper forbids, and for a key that exceeds the [`limits`].
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_within(text, "key", limits::KEY_BYTES, limits::KEY_SEGMENTS)
    }

    /// Parses a path that a back end found in its store, including the namespace.
    ///
    /// Returns `None` unless the text is a key exactly as Rollkeep would have written it. Another
    /// program has written such a path, and the back end leaves it out of listings and watches.
    pub fn from_store(text: &str) -> Option<Self> {
        Self::parse_stored(text).ok().filter(|key| key.as_str() == text)
    }

    /// The key as text. Only the root ends in a slash.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `/`.
    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// The last segment. It is empty for the root.
    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(_, name)| name)
    }

    /// The segments, first to last.
    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    /// The key without its last segment, or `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        match self.stem().rsplit_once('/')? {
            ("", _) => Some(Self::root()),
            (parent, _) => Some(Self(parent.into())),
        }
    }

    /// The keys above this one, nearest first, without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent).filter(|key| !key.is_root())
    }

    /// Returns this key with `path` appended. `path` may have several segments.
    pub fn join(&self, path: &str) -> Result<Self> {
        Self::parse(&format!("{self}/{path}"))
    }

    /// The text that every key below this one starts with: `/a/` for `/a`.
    pub fn prefix(&self) -> String {
        format!("{}/", self.stem())
    }

    /// The first text that sorts after every key below this one: `/a0` for `/a`, because `0` is the
    /// character after `/`.
    ///
    /// In byte order, the descendants are the keys from [`prefix`](Self::prefix) up to, but not
    /// including, this text.
    pub fn prefix_end(&self) -> String {
        format!("{}0", self.stem())
    }

    /// Whether this key is a descendant of `ancestor`, at any depth.
    pub fn is_below(&self, ancestor: &Self) -> bool {
        self.path_from(ancestor).is_some()
    }

    /// Whether this key is exactly one segment below `parent`.
    pub fn is_child_of(&self, parent: &Self) -> bool {
        self.path_from(parent).is_some_and(|path| !path.contains('/'))
    }

    /// The part of this key that follows `ancestor`. For the key `/a/b/c` and the ancestor `/a`, it
    /// is `b/c`. Returns `None` if this key is not below `ancestor`.
    pub fn path_from(&self, ancestor: &Self) -> Option<&str> {
        self.stem().strip_prefix(ancestor.stem())?.strip_prefix('/')
    }

    fn parse_stored(text: &str) -> Result<Self> {
        let segments = limits::NAMESPACE_SEGMENTS + limits::KEY_SEGMENTS;
        Self::parse_within(text, "key", limits::STORED_KEY_BYTES, segments)
    }

    pub(crate) fn parse_within(
        text: &str,
        what: &str,
        most_bytes: usize,
        most_segments: usize,
    ) -> Result<Self> {
        let refuse = |why: String| {
            let shown: String = text.chars().take(60).collect();
            let cut = if shown.len() < text.len() { "…" } else { "" };
            Err(Error::new(ErrorKind::InvalidInput, format!("the {what} {shown:?}{cut} {why}")))
        };
        let mut path = String::with_capacity(text.len().min(most_bytes) + 1);
        for (index, segment) in text.split('/').filter(|s| !s.is_empty()).enumerate() {
            if path.len() + 1 + segment.len() > most_bytes {
                return refuse(format!("is longer than the limit of {most_bytes} bytes"));
            }
            if index == most_segments {
                return refuse(format!("has more than the limit of {most_segments} segments"));
            }
            if segment == "." || segment == ".." {
                return refuse(format!("has the segment {segment:?}, which is not allowed"));
            }
            if let Some(c) = segment.chars().find(|&c| is_forbidden(c)) {
                let code = u32::from(c);
                return refuse(format!(
                    "has the character U+{code:04X}; control characters, U+E000 to U+F8FF and \
                     everything from U+FFF0 up (emoji too) are not allowed"
                ));
            }
            path.push('/');
            path.push_str(segment);
        }
        Ok(Self::from_stem(&path))
    }

    /// The text without a trailing slash, so empty for the root.
    pub(crate) fn stem(&self) -> &str {
        if self.is_root() { "" } else { &self.0 }
    }

    /// The inverse of [`Self::stem`], for text that is known to be valid.
    pub(crate) fn from_stem(stem: &str) -> Self {
        if stem.is_empty() { Self::root() } else { Self(stem.into()) }
    }
}

/// ZooKeeper's rule. ZooKeeper checks UTF-16 units, so it refuses every character that needs a
/// surrogate pair.
fn is_forbidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{E000}'..='\u{F8FF}' | '\u{FFF0}'..)
}

/// A value that can be used as a key: a [`Key`] or a string.
pub trait IntoKey {
    /// Converts the value to a key. Fails as [`Key::parse`] does.
    fn into_key(self) -> Result<Key>;
}

impl IntoKey for Key {
    fn into_key(self) -> Result<Key> {
        Ok(self)
    }
}

impl IntoKey for &Key {
    fn into_key(self) -> Result<Key> {
        Ok(self.clone())
    }
}

impl IntoKey for &str {
    fn into_key(self) -> Result<Key> {
        Key::parse(self)
    }
}

impl IntoKey for String {
    fn into_key(self) -> Result<Key> {
        Key::parse(&self)
    }
}

impl IntoKey for &String {
    fn into_key(self) -> Result<Key> {
        Key::parse(self)
    }
}

impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

/// Accepts keys that are longer by the length of a namespace, so that a back end can read back
/// every key that it has serialized.
impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse_stored(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// Lets an ordered map of keys be searched by [`Key::prefix`].
impl std::borrow::Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl PartialEq<str> for Key {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Key {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: &str) -> Key {
        Key::parse(text).unwrap()
    }

    #[test]
    fn spellings_of_one_path_are_one_key() {
        for text in ["a/b", "/a//b", "/a/b/"] {
            assert_eq!(key(text), "/a/b");
        }
        assert!(key("").is_root() && key("//").is_root());
    }

    #[test]
    fn relations_go_by_segment() {
        assert!(key("/a/b").is_child_of(&key("/a")));
        assert!(key("/a").is_child_of(&Key::root()));
        assert!(!key("/a/b/c").is_child_of(&key("/a")));
        assert!(!key("/ab").is_below(&key("/a")));
        assert!(!key("/a").is_below(&key("/a")));
        assert!(!Key::root().is_below(&Key::root()));
        assert_eq!(key("/a/b/c").ancestors().collect::<Vec<_>>(), ["/a/b", "/a"]);
        assert_eq!(Key::root().parent(), None);
    }

    #[test]
    fn the_prefix_range_holds_exactly_the_descendants() {
        for under in [Key::root(), key("/a")] {
            let range = under.prefix()..under.prefix_end();
            for text in ["/a", "/a.", "/a/ ", "/a/b/c", "/a/键", "/a0", "/ab"] {
                let is_below = key(text).is_below(&under);
                assert_eq!(range.contains(&text.to_owned()), is_below, "{text} under {under}");
            }
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        let cases = [
            ("/a/../b".to_owned(), "\"..\""),
            ("/a\u{0}".to_owned(), "U+0000"),
            ("/a\u{85}".to_owned(), "U+0085"),
            ("/🙂".to_owned(), "U+1F642"),
            ("x".repeat(1024), "1024 bytes"),
            ("/x".repeat(33), "32 segments"),
        ];
        for (text, cause) in cases {
            let message = Key::parse(&text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
        assert_eq!(key(&"x".repeat(1023)).as_str().len(), 1024);
        assert_eq!(key(&"/x".repeat(32)).segments().count(), 32);
    }

    #[test]
    fn the_longest_stored_key_survives_serde() {
        let stored =
            Key::from_store(&format!("/{}", "x".repeat(limits::STORED_KEY_BYTES - 1))).unwrap();
        assert_eq!(serde_json::from_value::<Key>(serde_json::json!(stored)).unwrap(), stored);
    }

    #[test]
    fn a_stored_path_must_be_exact() {
        assert_eq!(Key::from_store("/a/b"), Some(key("/a/b")));
        for text in ["a/b", "/a//b", "/a/", "/a/.", ""] {
            assert_eq!(Key::from_store(text), None, "{text}");
        }
    }
}
