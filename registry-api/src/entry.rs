use std::{fmt, num::ParseIntError, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};

use crate::{
    error::{Error, ErrorKind, Result},
    key::Key,
    session::SessionId,
};

/// A number that says when a write happened, relative to all other writes to the store.
///
/// All keys take their versions from one counter. So a key's version rises with each write and
/// never repeats, even if the key is deleted and created again. Versions need not be consecutive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Version(u64);

impl Version {
    /// The version with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The version's number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Version {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

/// A key and what is stored under it.
///
/// It serializes with the fields `key`, `value`, `version`, `created` and `owner`. A value that is
/// not UTF-8 is in the field `value_base64` instead of `value`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    pub key: Key,
    /// The value, which may be empty.
    pub value: Bytes,
    /// The version of the last write.
    pub version: Version,
    /// The version of the write that created the key. Some stores reset it when the key changes
    /// owner.
    pub created: Version,
    /// The session that owns the key. The store removes the key when that session ends.
    ///
    /// It is `None` for a persistent key, and [`SessionId::TTL`] for a key with a time to live.
    pub owner: Option<SessionId>,
}

impl Entry {
    /// Creates a persistent entry. Both `version` and `created` are set to this version.
    pub fn new(key: Key, value: impl Into<Bytes>, version: Version) -> Self {
        Self { key, value: value.into(), version, created: version, owner: None }
    }

    /// Sets the version of the write that created the key.
    #[must_use]
    pub fn with_created(self, created: Version) -> Self {
        Self { created, ..self }
    }

    /// Sets the owner.
    #[must_use]
    pub fn with_owner(self, owner: Option<SessionId>) -> Self {
        Self { owner, ..self }
    }

    /// Whether the store removes the key automatically, either when its session ends or when its
    /// time to live is over.
    pub fn is_ephemeral(&self) -> bool {
        self.owner.is_some()
    }

    /// Whether the key has a time to live.
    pub fn has_ttl(&self) -> bool {
        self.owner == Some(SessionId::TTL)
    }

    /// Returns the value as text. Fails with [`Decode`](ErrorKind::Decode) if it is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(&self.value).map_err(|cause| self.undecodable("UTF-8 text", cause))
    }

    /// Parses the value as JSON. Fails with [`Decode`](ErrorKind::Decode) if it is not valid JSON
    /// for a `T`.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.value)
            .map_err(|cause| self.undecodable("the expected JSON", cause))
    }

    fn undecodable(
        &self,
        expected: &str,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Error {
        Error::new(ErrorKind::Decode, format!("the value is not {expected}"))
            .with_key(self.key.clone())
            .with_source(cause)
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Entry", 5)?;
        fields.serialize_field("key", &self.key)?;
        match JsonValue::new(&self.value) {
            JsonValue::Text(text) => fields.serialize_field("value", text)?,
            JsonValue::Base64(text) => fields.serialize_field("value_base64", &text)?,
        }
        fields.serialize_field("version", &self.version)?;
        fields.serialize_field("created", &self.created)?;
        fields.serialize_field("owner", &self.owner)?;
        fields.end()
    }
}

/// A value in JSON: one field, whose name says how the bytes are written. It is public only for the
/// `rollkeep` command, which also prints values that are not in an [`Entry`].
#[doc(hidden)]
#[derive(Debug, Serialize)]
pub enum JsonValue<'v> {
    #[serde(rename = "value")]
    Text(&'v str),
    #[serde(rename = "value_base64")]
    Base64(String),
}

impl<'v> JsonValue<'v> {
    /// Uses text if the bytes are UTF-8, and Base64 otherwise.
    pub fn new(value: &'v [u8]) -> Self {
        let base64 = |_| Self::Base64(BASE64_STANDARD.encode(value));
        str::from_utf8(value).map_or_else(base64, Self::Text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, to_value};

    use super::*;
    use crate::Event;

    fn entry(value: &'static [u8]) -> Entry {
        Entry::new(Key::parse("/a").unwrap(), value, Version::new(7)).with_created(Version::new(3))
    }

    #[test]
    fn an_entry_serializes_text_as_text_and_other_bytes_as_base64() {
        let owned = entry(b"up").with_owner(Some(SessionId::new(255)));
        assert_eq!(
            to_value(owned).unwrap(),
            json!({"key": "/a", "value": "up", "version": 7, "created": 3, "owner": "00000000000000ff"})
        );
        assert_eq!(
            to_value(entry(b"\xff")).unwrap(),
            json!({"key": "/a", "value_base64": "/w==", "version": 7, "created": 3, "owner": null})
        );
    }

    #[test]
    fn an_event_serializes_with_its_kind() {
        assert_eq!(
            to_value(Event::removed(entry(b""), true)).unwrap(),
            json!({"event": "removed", "entry": entry(b""), "resync": true})
        );
        assert_eq!(to_value(Event::Synced).unwrap(), json!({"event": "synced"}));
    }
}
