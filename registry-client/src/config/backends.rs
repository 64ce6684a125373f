//! The back ends that a configuration can select.

use std::{collections::HashSet, ops::Deref, sync::Arc};

#[cfg(feature = "etcd")]
use rollkeep_etcd as _;
#[cfg(feature = "mysql")]
use rollkeep_jdbc_mysql as _;
#[cfg(feature = "postgres")]
use rollkeep_jdbc_postgres as _;
#[cfg(feature = "sqlite")]
use rollkeep_jdbc_sqlite as _;
use rollkeep_memory as _;
#[cfg(feature = "zookeeper")]
use rollkeep_zookeeper as _;

use rollkeep_api::{Plugin, Result, Setting, Settings, linked_plugins};

use super::{
    error::config_error,
    names::{TYPE, names, relaxed, relaxed_path},
    optional_backends::{self, feature_hint},
};

/// A plugin that is linked into the program, or that was added with `Config::plugin`.
#[derive(Debug, Clone)]
pub(super) enum Backend {
    Linked(&'static dyn Plugin),
    Added(Arc<dyn Plugin>),
}

impl Backend {
    fn is_added(&self) -> bool {
        matches!(self, Self::Added(_))
    }

    /// All of its settings: the common ones with its aliases and fallbacks, and then its own.
    pub fn table(&self) -> Vec<Setting> {
        let mut table = Setting::COMMON.to_vec();
        for own in self.settings() {
            match table.iter_mut().find(|common| common.name == own.name) {
                Some(common) => {
                    common.aliases = own.aliases;
                    if !own.fallbacks.is_empty() {
                        common.fallbacks = own.fallbacks;
                    }
                }
                None => table.push(own),
            }
        }
        table
    }
}

impl Deref for Backend {
    type Target = dyn Plugin;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Linked(plugin) => *plugin,
            Self::Added(plugin) => plugin.as_ref(),
        }
    }
}

/// The back ends of this program, and the keys that they have between them.
pub(super) struct Backends {
    /// The linked ones, and then the added ones. An added one wins over a linked one.
    list: Vec<Backend>,
    /// The [`relaxed`] keys of all back ends, including those that are not in this build.
    keys: HashSet<String>,
    /// A key that starts with one of these is accepted or refused together with its parent. No
    /// warning may print such a key, because it may be a part of a password.
    prefixes: Vec<String>,
}

impl Backends {
    pub fn new(added: &[Arc<dyn Plugin>]) -> Result<Self> {
        let linked = linked_plugins().into_iter().map(Backend::Linked);
        let linked = linked.filter(|linked| added.iter().all(|it| it.name() != linked.name()));
        let list: Vec<_> = linked.chain(added.iter().cloned().map(Backend::Added)).collect();

        let all: Vec<Setting> = list.iter().flat_map(Backend::table).chain([TYPE]).collect();
        let missing = optional_backends::keys(|name| list.iter().any(|it| it.name() == name));
        let missing: Vec<_> = missing.filter(|key| all.iter().all(|it| it.name != *key)).collect();
        let parents = all.iter().filter(|it| it.is_ignored || it.is_secret).flat_map(names);
        let prefixes = parents.chain(missing.clone()).map(|it| relaxed_path(it) + ".").collect();
        let keys = all.iter().flat_map(names).chain(missing).map(relaxed).collect();

        let backends = Self { list, keys, prefixes };
        // Fails if two back ends have the same name.
        for backend in backends.iter() {
            backends.by_type(backend.name())?;
        }
        Ok(backends)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Backend> {
        self.list.iter()
    }

    pub fn last_added(&self) -> Option<&Backend> {
        self.list.last().filter(|backend| backend.is_added())
    }

    /// Whether this [`relaxed_path`] is a key of any back end.
    pub fn has_key(&self, path: &str) -> bool {
        self.keys.contains(&relaxed(path)) || self.prefixes.iter().any(|it| path.starts_with(it))
    }

    fn by_type(&self, name: &str) -> Result<Option<&Backend>> {
        self.find_one(name, |backend| backend.name() == name || backend.aliases().contains(&name))
    }

    pub fn by_scheme(&self, scheme: &str) -> Result<Option<&Backend>> {
        self.find_one(scheme, |backend| backend.schemes().contains(&scheme))
    }

    /// The back end that the setting `type` names, or an error that lists the valid names.
    pub fn for_type(&self, settings: &Settings) -> Result<&Backend> {
        let name = settings.text(&TYPE).unwrap_or_default().to_lowercase();
        self.by_type(&name)?.ok_or_else(|| {
            let all: Vec<&str> = self.iter().map(|backend| backend.name()).collect();
            let (all, hint) = (all.join(", "), feature_hint(&name));
            settings.invalid(&TYPE, &format!("one of the linked back ends: {all}{hint}"))
        })
    }

    /// The back end for a URL's scheme, or an error that lists the valid schemes.
    pub fn for_scheme(&self, scheme: &str, settings: &Settings) -> Result<&Backend> {
        self.by_scheme(scheme)?.ok_or_else(|| {
            let all: Vec<&str> = self.iter().flat_map(|it| it.schemes()).copied().collect();
            let (all, hint) = (all.join(", "), feature_hint(scheme));
            let expected = format!("the scheme of a linked back end ({all}), not {scheme:?}{hint}");
            settings.invalid(&Setting::URL, &expected)
        })
    }

    fn find_one(&self, word: &str, fits: impl Fn(&Backend) -> bool) -> Result<Option<&Backend>> {
        let is_added = self.iter().any(|backend| backend.is_added() && fits(backend));
        let mut fitting = self.iter().filter(|it| it.is_added() == is_added && fits(it));
        match (fitting.next(), fitting.next()) {
            (Some(first), Some(second)) => Err(config_error(format!(
                "two back ends ({} and {}) have the name {word:?}: rename one, or leave it out",
                first.name(),
                second.name()
            ))),
            (found, _) => Ok(found),
        }
    }
}
