//! Checks the keys that have the meaning of a URL parameter, such as the driver's properties.

use std::collections::BTreeMap;

use rollkeep_api::{Result, Setting, Settings};

use super::{Checker, table::Treatment, turns_off};
use crate::config::{
    backends::Backends,
    error::{key_and_origin, refuse},
    names::{is_typo, lookup, names, printable, redacted, relaxed_path},
    section::{Found, trim},
    spring_pool,
};

/// The relaxed path below which Hikari's configuration holds the driver's parameters.
const DRIVER_PROPERTIES: &str = "hikariconfig.datasourceproperties.";
const CURRENT_SCHEMA: &str = "current-schema";

impl Checker<'_> {
    /// All SQL back ends have the keys that name a schema, but only PostgreSQL has schemas.
    pub fn check_schema_keys(&self, settings: &Settings) -> Result<()> {
        for key in self.keys.iter().filter(|key| key.name.ends_with(CURRENT_SCHEMA)) {
            if let Some((row, schema)) = self.row(CURRENT_SCHEMA).zip(settings.text(key)) {
                row.check(&key_and_origin(settings, key), schema, self.url.as_ref())?;
            }
        }
        Ok(())
    }

    /// Fails if the application's pool has a `jdbc-url` that is not the URL in use.
    pub fn check_pool_url(&self, settings: &Settings) -> Result<()> {
        use spring_pool::{ROOT, URL_KEY, is_in_use};
        let found = self.section.properties_below(ROOT).filter(|it| it.path == "jdbcurl").last();
        let Some(found) = found.filter(|_| is_in_use(settings)) else { return Ok(()) };
        if settings.text(&Setting::URL) == Some(self.section.expanded(&found).trim()) {
            return Ok(());
        }
        let advice =
            format!("it differs from {URL_KEY}, so set registry.url to the one with the tables");
        refuse(&format!("{ROOT}.jdbc-url (from {})", found.origin), &advice)
    }

    /// Refuses keys such as `registry.schema`, which no back end has. A user would expect them to
    /// choose where the data is, or how secure the connection is. Passes on the driver's properties
    /// that the back end reads itself, and returns warnings for those that look misspelt.
    pub fn check_keys(&self, backends: &Backends, settings: &mut Settings) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (path, found) in self.strongest_properties(settings) {
            let Some(name) = self.parameter_in(&path) else { continue };
            // `has_key` is true for all of the driver's properties, because most are harmless.
            let is_for_driver = path.starts_with(DRIVER_PROPERTIES);
            if lookup(&self.keys, &path).is_some() || (backends.has_key(&path) && !is_for_driver) {
                continue;
            }
            let text = self.section.expanded(&found);
            let Some(value) = trim(&Setting::USER, &text) else { continue };
            let (row, key) = (self.row(name), &found.property.key);
            let shown = if row.is_some() { printable(key).to_owned() } else { redacted(key) };
            let subject = format!("{shown} (from {})", found.origin);
            if let Some(row) = row {
                row.check(&subject, value, self.url.as_ref())?;
            }
            let is_other_url = ["url", "jdbcurl"].contains(&name)
                && settings.text(&Setting::URL).is_some_and(|url| url != value);
            match row.map(|row| row.treatment) {
                None if is_for_driver && is_other_url => {
                    return refuse(&subject, "it differs from the URL in use, so remove one");
                }
                Some(Treatment::Property) if is_for_driver => {
                    settings.add_driver_property(&subject, name, value);
                }
                Some(Treatment::Honour | Treatment::Property) => {
                    return refuse(&subject, "it works only as a parameter of the URL");
                }
                None | Some(Treatment::Key | Treatment::Switch) if !turns_off(name, value) => {
                    let first_segment = name.split('.').next().unwrap_or(name);
                    self.refuse_security_setting(&subject, first_segment, value)?;
                }
                _ => {}
            }
            if is_for_driver
                && let (edits @ 1.., meant) = self.nearest(name)
                && is_typo(name, edits)
            {
                warnings
                    .push(format!("{subject} is unknown and ignored: the nearest name is {meant}"));
            }
        }
        Ok(warnings)
    }

    /// The strongest property that is not blank for each path. The keys of the application's pool
    /// count as keys below `hikari-config`.
    fn strongest_properties(&self, settings: &Settings) -> BTreeMap<String, Found<'_>> {
        let from_pool = self
            .section
            .properties_below(spring_pool::ROOT)
            .filter(|it| spring_pool::is_in_use(settings) && spring_pool::is_read(&it.path))
            .map(|it| Found { path: format!("hikariconfig.{}", it.path), ..it });
        let all = from_pool.chain(self.section.properties_below(&self.section.root));
        let all = all.filter(|it| it.property.text().is_some_and(|text| !text.trim().is_empty()));
        all.map(|it| (it.path.clone(), it)).collect()
    }

    /// Removes a prefix such as `zookeeper.`. Returns `None` if it belongs to another back end.
    fn parameter_in<'p>(&self, path: &'p str) -> Option<&'p str> {
        let prefixes = [DRIVER_PROPERTIES, "hikariconfig.", "zookeeper."];
        let Some(prefix) = prefixes.into_iter().find(|prefix| path.starts_with(prefix)) else {
            return Some(path);
        };
        let is_own =
            self.keys.iter().flat_map(names).any(|it| relaxed_path(it).starts_with(prefix));
        path.strip_prefix(prefix).filter(|_| is_own)
    }
}
