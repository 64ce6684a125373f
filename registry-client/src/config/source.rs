//! The properties of one source: a file, the environment, or the program's own settings.
//! A value may be a password, so no type here implements `Debug`.

use std::{collections::BTreeMap, path::Path};

use figment::Metadata;
use rollkeep_api::Origin;

use super::names::relaxed;

// The names in figment's metadata of the sources that are not files.
pub(super) const ENVIRONMENT: &str = "environment";
pub(super) const PROGRAM: &str = "program";
pub(super) const URL: &str = "URL";

/// The environment variables, by their exact names.
pub(super) type Variables = BTreeMap<String, String>;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Value {
    /// Cancels an earlier value of the key in the same source.
    Null,
    Text(String),
    /// The items of a list, with commas between them.
    List(String),
    /// A mapping, or something else that no setting accepts.
    Structure,
}

/// A key as the user spelled it, and its value.
#[derive(Clone)]
pub(super) struct Property {
    pub key: String,
    pub value: Value,
}

impl Property {
    pub fn new(key: impl Into<String>, text: impl Into<String>) -> Self {
        Self { key: key.into(), value: Value::Text(text.into()) }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::List(text) => Some(text),
            Value::Null | Value::Structure => None,
        }
    }
}

pub(super) struct PropertySource {
    pub metadata: Metadata,
    /// The properties, by relaxed key.
    pub properties: BTreeMap<String, Property>,
}

impl PropertySource {
    /// If a key occurs twice, in any spelling, the later value is used. The keys `key[0]`,
    /// `key[1]` and so on form a list.
    pub fn new(metadata: Metadata, written: impl IntoIterator<Item = Property>) -> Self {
        let mut properties = BTreeMap::new();
        for property in written {
            let Some((key, index)) = list_item(&property.key) else {
                properties.insert(relaxed(&property.key), property);
                continue;
            };
            let list = properties
                .entry(relaxed(key))
                .or_insert_with(|| Property { key: key.to_owned(), value: Value::Null });
            match (&mut list.value, property.value) {
                (Value::List(items), Value::Text(item)) if index > 0 => items.extend([",", &item]),
                (value, Value::Text(item)) => *value = Value::List(item),
                (_, Value::Null) => {}
                (value, _) => *value = Value::Structure,
            }
        }
        Self { metadata, properties }
    }

    pub fn environment(variables: &Variables) -> Self {
        let properties = variables.iter().map(|(name, text)| Property::new(name, text));
        Self::new(Metadata::named(ENVIRONMENT), properties)
    }

    pub fn get(&self, key: &str) -> Option<&Property> {
        self.properties.get(&relaxed(key))
    }

    pub fn path(&self) -> Option<&Path> {
        self.metadata.source.as_ref()?.file_path()
    }
}

/// Converts figment's metadata to the public type. `spelling` is the key as the source spells it.
pub(super) fn origin(metadata: &Metadata, spelling: &str) -> Origin {
    match (&metadata.source, &*metadata.name) {
        (Some(figment::Source::File(path)), _) => Origin::File(path.clone()),
        (_, ENVIRONMENT) => Origin::Variable(spelling.to_owned()),
        (_, URL) => Origin::Url,
        _ => Origin::Program,
    }
}

fn list_item(key: &str) -> Option<(&str, usize)> {
    let (list, index) = key.strip_suffix(']')?.rsplit_once('[')?;
    Some((list, index.parse().ok()?))
}
