//! Checks the keys that have the meaning of a URL parameter, such as the driver's properties.

use std::collections::BTreeMap;

use rollkeep_api::{Result, Setting, Settings};

use super::{Checker, refuse, rule::Verdict, table::Treatment, turns_off};
use crate::config::{
    names::{MAX_TYPOS, lookup, names, printable, redacted, relaxed_path},
    section::{Section, trim},
    spring_pool,
};

/// The relaxed path below which Hikari's configuration holds the driver's parameters.
const DRIVER_PROPERTIES: &str = "hikariconfig.datasourceproperties.";
const CURRENT_SCHEMA: &str = "current-schema";

impl Checker {
    /// All SQL back ends have the keys that name a schema, but only PostgreSQL has schemas.
    pub fn check_schema_keys(&self, settings: &Settings) -> Result<()> {
        let Some(row) = self.row(CURRENT_SCHEMA) else { return Ok(()) };
        for key in self.keys.iter().filter(|key| key.name.ends_with(CURRENT_SCHEMA)) {
            let verdict = settings.text(key).map(|name| row.verdict(name, self.url.as_ref()));
            if verdict == Some(Verdict::Refuse) {
                let subject = format!("{} (from {})", settings.key(key), settings.origin(key));
                return refuse(&subject, row.note);
            }
        }
        Ok(())
    }

    /// Refuses keys such as `registry.schema`, which no back end has. A user would expect them to
    /// choose where the data is, or how secure the connection is. Passes on the driver's properties
    /// that the back end reads itself, and returns warnings for those that look misspelt.
    pub fn check_keys(
        &self,
        section: &Section,
        is_known: impl Fn(&str) -> bool,
        settings: &mut Settings,
    ) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let from_pool = section
            .properties_below(spring_pool::ROOT)
            .filter(|(.., path)| spring_pool::is_in_use(settings) && spring_pool::is_read(path))
            .map(|(property, origin, path)| (property, origin, format!("hikariconfig.{path}")));
        // Of several properties with one path, the last is the strongest.
        let all = from_pool
            .chain(section.properties())
            .filter(|(it, ..)| it.text().is_some_and(|text| !text.trim().is_empty()));
        let winners: BTreeMap<_, _> =
            all.map(|(property, origin, path)| (path, (property, origin))).collect();
        for (path, (property, origin)) in winners {
            let Some(name) = self.parameter_in(&path) else { continue };
            // All of the driver's properties count as known, since most of them are harmless.
            let is_for_driver = path.starts_with(DRIVER_PROPERTIES);
            if lookup(&self.keys, &path).is_some() || (is_known(&path) && !is_for_driver) {
                continue;
            }
            let text = section.expanded(property, &origin);
            let Some(value) = trim(&Setting::USER, &text) else { continue };
            let (row, key) = (self.row(name), &property.key);
            let shown = if row.is_some() { printable(key).to_owned() } else { redacted(key) };
            let subject = format!("{shown} (from {origin})");
            let advice = match row {
                None if is_for_driver && ["url", "jdbcurl"].contains(&name) => {
                    let is_same = settings.text(&Setting::URL).is_none_or(|url| url == value);
                    (!is_same).then_some("it differs from the URL in use, so remove one of the two")
                }
                Some(row) if row.treatment == Treatment::Property && is_for_driver => {
                    settings.add_driver_property(&subject, name, value);
                    None
                }
                Some(row) if matches!(row.treatment, Treatment::Honour | Treatment::Property) => {
                    Some("it is read only as a parameter of the URL")
                }
                Some(row) if row.verdict(value, self.url.as_ref()) == Verdict::Refuse => {
                    Some(row.note)
                }
                Some(row) if !matches!(row.treatment, Treatment::Key | Treatment::Switch) => None,
                _ if turns_off(name, value) => None,
                _ => self.security_advice(name.split('.').next().unwrap_or(name), value),
            };
            if let Some(advice) = advice {
                return refuse(&subject, advice);
            }
            if is_for_driver && let Some(meant) = self.misspelling_of(name) {
                warnings
                    .push(format!("{subject} is unknown and ignored: the nearest name is {meant}"));
            }
        }
        Ok(warnings)
    }

    /// The known name that `name` is probably a misspelling of.
    fn misspelling_of(&self, name: &str) -> Option<&'static str> {
        let (typos, nearest) = self.nearest(name);
        ((1..=MAX_TYPOS).contains(&typos) && name.len() > 3 * typos).then_some(nearest)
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
