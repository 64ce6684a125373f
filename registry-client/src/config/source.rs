//! One source's keys and their text, looked up by relaxed name.

use std::{collections::BTreeMap, path::PathBuf};

use rollkeep_api::Origin;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Source {
    File(PathBuf),
    Environment,
    Program,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Value {
    /// Unsets the key.
    Null,
    Text(String),
    /// The items of a list, with commas between them.
    List(String),
    /// A mapping, or something else that no setting takes.
    Structure,
}

/// A key as it was spelled, and its value.
#[derive(Clone)]
pub(super) struct Assignment {
    pub key: String,
    pub value: Value,
}

impl Assignment {
    pub fn text(key: String, text: String) -> Self {
        Self { key, value: Value::Text(text) }
    }
}

pub(super) struct Layer {
    pub source: Source,
    by_relaxed_key: BTreeMap<String, Assignment>,
}

impl Layer {
    /// Of two assignments to one key, however each is spelled, the later counts. `key[0]`,
    /// `key[1]` and so on make a list.
    pub fn new(source: Source, assignments: impl IntoIterator<Item = Assignment>) -> Self {
        let mut by_relaxed_key = BTreeMap::new();
        for assignment in assignments {
            let Some((key, index)) = list_item(&assignment.key) else {
                by_relaxed_key.insert(relaxed(&assignment.key), assignment);
                continue;
            };
            let list = by_relaxed_key
                .entry(relaxed(key))
                .or_insert_with(|| Assignment { key: key.to_owned(), value: Value::Null });
            match (&mut list.value, assignment.value) {
                (Value::List(items), Value::Text(item)) if index > 0 => items.extend([",", &item]),
                (value, Value::Text(item)) => *value = Value::List(item),
                (_, Value::Null) => {}
                (value, _) => *value = Value::Structure,
            }
        }
        Self { source, by_relaxed_key }
    }

    pub fn get(&self, key: &str) -> Option<&Assignment> {
        self.by_relaxed_key.get(&relaxed(key))
    }

    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.by_relaxed_key.values()
    }

    pub fn is_file(&self) -> bool {
        matches!(self.source, Source::File(_))
    }

    pub fn origin_of(&self, assignment: &Assignment) -> Origin {
        match &self.source {
            Source::File(path) => Origin::File(path.clone()),
            Source::Environment => Origin::Variable(assignment.key.clone()),
            Source::Program => Origin::Program,
        }
    }
}

/// What all spellings of a key share: `hikari-config.jdbc-url`, `hikariConfig.jdbcUrl` and
/// `HIKARI_CONFIG_JDBC_URL` are all `hikariconfigjdbcurl`.
pub(super) fn relaxed(key: &str) -> String {
    let letters = key.trim().chars().filter(|c| !matches!(c, '-' | '_' | '.'));
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

fn list_item(key: &str) -> Option<(&str, usize)> {
    let (list, index) = key.strip_suffix(']')?.rsplit_once('[')?;
    Some((list, index.parse().ok()?))
}
