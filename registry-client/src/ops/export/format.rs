//! The lines of an export file. They are a stored format.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use rollkeep_api::{Bytes, Entry, Key, Version};
use serde::{Deserialize, Serialize};

use crate::input;

/// The format that this release reads and writes.
pub(super) const FORMAT: u32 = 1;

/// The first line. A later format may add to it.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) rollkeep_export: u32,
}

/// Any later line, as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end_revision: Option<Version>,
}

/// What a [`Line`] means.
pub(super) enum Item {
    Entry(Key, Bytes),
    /// The last line, with a version at least as high as all that the source had handed out.
    End(Version),
}

impl<'a> Line<'a> {
    pub(super) fn entry(entry: &'a Entry) -> Self {
        let value = str::from_utf8(&entry.value).ok().map(Cow::Borrowed);
        let value_base64 = value.is_none().then(|| BASE64_STANDARD.encode(&entry.value));
        Self { key: Some(entry.key.as_str().into()), value, value_base64, end_revision: None }
    }

    pub(super) fn end(revision: Version) -> Self {
        Self { end_revision: Some(revision), ..Self::default() }
    }

    pub(super) fn into_item(self) -> Result<Item, String> {
        let (key, value) = match (self.key, self.value, self.value_base64, self.end_revision) {
            (None, None, None, Some(revision)) => return Ok(Item::End(revision)),
            (Some(key), Some(text), None, None) => (key, text.into_owned().into_bytes()),
            (Some(key), None, Some(encoded), None) => {
                let value = BASE64_STANDARD.decode(encoded);
                (key, value.map_err(|cause| format!("value_base64 is not Base64: {cause}"))?)
            }
            _ => return Err("expected a key, and either a value or a value_base64".to_owned()),
        };
        let entry = input::key(&*key).and_then(|key| Ok((input::value(&key, &value)?, key)));
        entry.map(|(value, key)| Item::Entry(key, value)).map_err(|error| error.to_string())
    }
}
