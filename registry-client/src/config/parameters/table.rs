//! Reads `table.txt`, which says what is done with each parameter that other drivers define.

use rollkeep_api::{Result, StoreUrl};

use super::rule::Rule;
use crate::config::{backends::Backend, error::refuse, names::relaxed};

const TABLE: &str = include_str!("table.txt");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    /// It is a key of the back end.
    Key,
    /// It is a key, and true when it has no value.
    Switch,
    /// The back end reads it from the URL. It is not a key, so no variable can set it.
    Honour,
    /// The same, but the back end also reads it from the driver's properties.
    Property,
    Refuse,
    Warn,
    /// A rule decides, from the value and the URL.
    Rule(Rule),
}

pub(super) struct Row {
    stores: &'static str,
    names: &'static str,
    /// The relaxed names of the parameters. Variables are not included.
    parameters: Vec<String>,
    pub treatment: Treatment,
    values: &'static str,
    /// For a refusal or a warning, the reason or what to do instead.
    note: &'static str,
}

impl Row {
    fn parse(line: &'static str) -> Option<Self> {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let [stores, names, treatment, values, note] = cells[..] else { return None };
        let treatment = match treatment {
            "key" => Treatment::Key,
            "switch" => Treatment::Switch,
            "honour" => Treatment::Honour,
            "property" => Treatment::Property,
            "rule" => Treatment::Rule(Rule::named(values)?),
            "refuse" => Treatment::Refuse,
            "warn" => Treatment::Warn,
            _ => return None,
        };
        let row = Self { stores, names, parameters: Vec::new(), treatment, values, note };
        Some(Self { parameters: row.parameters().map(relaxed).collect(), ..row })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ').filter(|name| !name.starts_with('$'))
    }

    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ').filter_map(|name| name.strip_prefix('$'))
    }

    pub fn has_parameter(&self, name: &str) -> bool {
        self.parameters.contains(&relaxed(name))
    }

    /// Fails if the value is refused. If it is accepted but has no effect, returns the reason.
    /// `subject` names the parameter in the error, and `url` is the URL that it applies to.
    pub fn check(
        &self,
        subject: &str,
        value: &str,
        url: Option<&StoreUrl>,
    ) -> Result<Option<&str>> {
        let value = value.trim();
        let is_listed = self.values.split_whitespace().any(|it| it.eq_ignore_ascii_case(value));
        match self.treatment {
            Treatment::Refuse if !is_listed => refuse(subject, self.note),
            Treatment::Rule(rule) if !url.is_some_and(|url| rule.accepts(value, url)) => {
                refuse(subject, self.note)
            }
            Treatment::Rule(rule) => Ok(rule.warns().then_some(self.note)),
            Treatment::Warn => Ok(Some(self.note)),
            _ => Ok(None),
        }
    }
}

/// The back end's name in the table.
pub(super) fn store(backend: &Backend) -> &'static str {
    backend.name().trim_start_matches("jdbc-")
}

/// The rows of one back end. A third-party back end has none.
pub(super) fn rows(backend: &Backend) -> Vec<Row> {
    let rows = TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(Row::parse);
    rows.filter(|row| row.stores.split(' ').any(|it| it == store(backend))).collect()
}
