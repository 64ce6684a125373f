//! The settings that one `rollkeep` process passes on to another.

use rollkeep_api::Setting;
use serde::{Deserialize, Serialize};

use super::{
    absolute_paths::{absolute_paths, retain_parameters},
    names::{ROOT, below_root, lookup, relaxed},
    resolved::Resolved,
};

/// The [`relaxed`] keys that say which store to use.
const STORE_KEYS: [&str; 5] =
    ["url", "type", "hikariconfigjdbcurl", "zookeeperconnectstring", "endpoints"];

/// Keys and values for [`Config::set`](super::Config::set), of which a later one wins.
///
/// It is public only for the `rollkeep` command, and is not part of the API.
#[doc(hidden)]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
#[expect(missing_debug_implementations, reason = "a value may be a password")]
pub struct Overrides(pub Vec<(String, String)>);

impl Overrides {
    /// This process's `REGISTRY_*` variables, by their relaxed keys. An empty variable that would
    /// name the store is left out.
    pub fn from_environment() -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let key = relaxed(name.to_str()?).strip_prefix(ROOT)?.to_owned();
            let is_unset = value.is_empty() && is_store_key(&key);
            (!is_unset).then(|| (key, value.to_string_lossy().into_owned()))
        });
        Self(variables.collect())
    }

    /// Adds a setting. Its key may start with `registry.`.
    pub fn push(&mut self, key: &str, value: &str) {
        self.0.push((below_root(key).to_owned(), value.to_owned()));
    }

    /// Whether one of the settings says which store to use.
    pub fn names_store(&self) -> bool {
        self.0.iter().any(|(key, _)| is_store_key(key))
    }

    /// The settings for a child process, which may run in another directory. `resolved` is the
    /// configuration of this process.
    pub fn for_child(mut self, resolved: &Resolved) -> Self {
        self.0.extend(absolute_paths(resolved));
        // Operators tell clients apart by their names, so each process keeps its own.
        let is_inherited = |key: &str| !relaxed(key).ends_with("clientname");
        self.0.retain(|(key, _)| is_inherited(key));
        for (_, url) in self.0.iter_mut().filter(|(key, _)| relaxed(key).ends_with("url")) {
            *url = retain_parameters(url, is_inherited);
        }
        self
    }

    /// Adds a child's variables and then its own settings, so that they win over those it has
    /// inherited. `table` lists the settings of the back end.
    pub fn add_stronger(&mut self, variables: Self, own: Self, table: &[Setting]) {
        self.remove_replaced(&variables, table);
        // Other programs use `REGISTRY_*` variables too, so only known ones become settings.
        let known = |(key, value): (String, _)| Some((lookup(table, &key)?.0.name.into(), value));
        self.0.extend(variables.0.into_iter().filter_map(known));
        self.remove_replaced(&own, table);
        self.0.extend(own.0);
    }

    /// Removes the settings that could win over `stronger` ones, even though they come earlier.
    fn remove_replaced(&mut self, stronger: &Self, table: &[Setting]) {
        let name = |key: &str| relaxed(lookup(table, key).map_or(key, |(setting, _)| setting.name));
        let replaces = |new: &str, old: &str| match new {
            // An account or a path that was meant for another next store must not be kept.
            "next" | "nexturl" | "nexttype" => old.starts_with("next"),
            "password" | "nextpassword" => old.strip_suffix("file").unwrap_or(old) == new,
            _ => old == new,
        };
        let stronger: Vec<String> = stronger.0.iter().map(|(key, _)| name(key)).collect();
        self.0.retain(|(key, _)| !stronger.iter().any(|new| replaces(new, &name(key))));
    }
}

fn is_store_key(key: &str) -> bool {
    STORE_KEYS.contains(&relaxed(key).as_str())
}
