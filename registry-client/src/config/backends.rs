//! The back ends that a configuration can pick from.

use std::{ops::Deref, sync::Arc};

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

use rollkeep_api::{Plugin, Result, Setting, linked_plugins};

use super::{
    optional_backends::{self, feature_hint},
    refusal,
};

/// A plugin, however it came.
#[derive(Debug, Clone)]
pub(super) enum Backend {
    Linked(&'static dyn Plugin),
    Handed(Arc<dyn Plugin>),
}

impl Backend {
    fn is_handed(&self) -> bool {
        matches!(self, Self::Handed(_))
    }

    /// Every setting that it takes: the common ones, as it amends them, then its own.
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
            Self::Handed(plugin) => plugin.as_ref(),
        }
    }
}

/// The linked back ends, then those that the program handed over, which win.
pub(super) struct Catalog(Vec<Backend>);

impl Catalog {
    pub fn new(handed: &[Arc<dyn Plugin>]) -> Result<Self> {
        let linked = linked_plugins().into_iter().map(Backend::Linked);
        let linked = linked.filter(|linked| handed.iter().all(|it| it.name() != linked.name()));
        let catalog = Self(linked.chain(handed.iter().cloned().map(Backend::Handed)).collect());
        for backend in catalog.iter() {
            catalog.by_type(backend.name())?;
        }
        Ok(catalog)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Backend> {
        self.0.iter()
    }

    pub fn last_handed(&self) -> Option<&Backend> {
        self.0.last().filter(|backend| backend.is_handed())
    }

    /// The keys that only the back ends that this build lacks have.
    pub fn keys_left_out(&self) -> impl Iterator<Item = &'static str> {
        let tables = self.iter().flat_map(Backend::table);
        let linked: Vec<&str> = tables.map(|setting| setting.name).collect();
        optional_backends::keys(|name| self.iter().any(|backend| backend.name() == name))
            .filter(move |key| !linked.contains(key))
    }

    pub fn by_type(&self, name: &str) -> Result<Option<&Backend>> {
        self.only(name, |backend| backend.name() == name || backend.aliases().contains(&name))
    }

    pub fn by_scheme(&self, scheme: &str) -> Result<Option<&Backend>> {
        self.only(scheme, |backend| backend.schemes().contains(&scheme))
    }

    /// Completes "expected …" for a type that no back end has.
    pub fn expected_type(&self, asked: &str) -> String {
        let names: Vec<&str> = self.iter().map(|backend| backend.name()).collect();
        format!("one of the linked back ends: {}{}", names.join(", "), feature_hint(asked))
    }

    /// Completes "expected …" for a URL scheme that no back end has.
    pub fn expected_scheme(&self, asked: &str) -> String {
        let schemes: Vec<&str> =
            self.iter().flat_map(|backend| backend.schemes()).copied().collect();
        let (schemes, hint) = (schemes.join(", "), feature_hint(asked));
        format!("the scheme of a linked back end ({schemes}), not {asked:?}{hint}")
    }

    fn only(&self, word: &str, fits: impl Fn(&Backend) -> bool) -> Result<Option<&Backend>> {
        let is_handed = self.iter().any(|backend| backend.is_handed() && fits(backend));
        let mut fitting = self.iter().filter(|it| it.is_handed() == is_handed && fits(it));
        match (fitting.next(), fitting.next()) {
            (Some(first), Some(second)) => Err(refusal(format!(
                "two back ends ({} and {}) answer to the name {word:?}: rename one, or leave it out",
                first.name(),
                second.name()
            ))),
            (found, _) => Ok(found),
        }
    }
}
