//! Finds what is allowed but looks like a mistake.

use std::collections::HashSet;

use rollkeep_api::{Setting, Settings};

use super::{
    backends::{Backend, Catalog},
    section::{Block, names, tidy},
    selection::TYPE,
    source::{Assignment, Layer, Source, Value, relaxed},
};

/// More warnings of one kind would only hide the first ones.
const MOST_OF_A_KIND: usize = 20;
const LONGEST_SHOWN_KEY: usize = 100;

pub(super) fn warnings(
    block: Block<'_>,
    catalog: &Catalog,
    backend: &Backend,
    settings: &Settings,
) -> Vec<String> {
    let table = backend.table();
    let mut warnings = unknown_keys(block, catalog, &table);
    warnings.extend(namespace_elsewhere(block, catalog, backend, settings));
    warnings.extend(timeouts_elsewhere(block, catalog, backend, settings));
    let used = table.iter().filter(|setting| !setting.is_ignored);
    warnings.extend(used.filter_map(|setting| suspect_text(setting, settings)));
    warnings.extend_from_slice(settings.warnings());
    warnings
}

/// The keys of all back ends, linked or not.
pub(super) struct KnownKeys {
    names: HashSet<String>,
    /// Whatever is below these is accepted or refused with them, and may be a part of a password.
    groups: Vec<String>,
}

impl KnownKeys {
    pub fn new(catalog: &Catalog) -> Self {
        let all: Vec<Setting> = catalog.iter().flat_map(Backend::table).chain([TYPE]).collect();
        let groups = all.iter().filter(|setting| setting.is_ignored || setting.is_secret);
        let groups = groups.flat_map(names).chain(catalog.keys_left_out());
        Self {
            names: all.iter().flat_map(names).chain(catalog.keys_left_out()).map(relaxed).collect(),
            groups: groups.map(|name| by_segment(name) + ".").collect(),
        }
    }

    /// `path` is as [`keys_below_root`] gives it.
    pub fn contains(&self, path: &str) -> bool {
        self.names.contains(&relaxed(path)) || self.groups.iter().any(|it| path.starts_with(it))
    }
}

/// Each key of the files and the program, with its path below the root in relaxed segments.
pub(super) fn keys_below_root(
    block: Block<'_>,
) -> impl Iterator<Item = (&Layer, &Assignment, String)> {
    let root = by_segment(block.root) + ".";
    // Other programs have variables that start with REGISTRY_ too.
    let layers = block.layers.iter().filter(|layer| layer.source != Source::Environment);
    let assignments = layers.flat_map(|layer| layer.assignments().map(move |it| (layer, it)));
    assignments.filter_map(move |(layer, assignment)| {
        let path = by_segment(&assignment.key).strip_prefix(&root)?.to_owned();
        // The next store's block is checked by itself.
        let is_next = path.split('.').next() == Some(super::next::NAME);
        (!is_next).then_some((layer, assignment, path))
    })
}

fn unknown_keys(block: Block<'_>, catalog: &Catalog, table: &[Setting]) -> Vec<String> {
    let known = KnownKeys::new(catalog);
    let all: Vec<Setting> = catalog.iter().flat_map(Backend::table).collect();
    let unknown = keys_below_root(block).filter(|(_, assignment, path)| {
        !known.contains(path) && !matches!(assignment.value, Value::Structure | Value::Null)
    });
    let describe = |(layer, assignment, _): (&Layer, &Assignment, String)| {
        let (shown, origin) = (plain_start(&assignment.key), layer.origin_of(assignment));
        if assignment.key[shown.len()..].starts_with(['：', '＝']) {
            return format!(
                "{shown} (from {origin}) is ignored: type a plain : or = after it, not a wide one"
            );
        }
        let candidates = table.iter().chain([&TYPE]).chain(&all).flat_map(names);
        let below_root = shown.get(block.root.len()..).unwrap_or_default();
        let ((_, name), root) = (nearest(below_root, candidates), block.root);
        format!("{shown} (from {origin}) is unknown and ignored: the nearest key is {root}.{name}")
    };
    capped(unknown.map(describe), "keys")
}

/// The first warnings of one kind, and one more if some were left out.
pub(super) fn capped(warnings: impl IntoIterator<Item = String>, kind: &str) -> Vec<String> {
    let mut warnings: Vec<String> = warnings.into_iter().take(MOST_OF_A_KIND + 1).collect();
    if let Some(last) = warnings.get_mut(MOST_OF_A_KIND) {
        *last = format!("more {kind} are ignored: correct those above to see them");
    }
    warnings
}

/// The part of a name that may be shown. A line without its separator has its value in the key.
pub(super) fn plain_start(name: &str) -> &str {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.[]".contains(byte);
    &name[..name.bytes().take(LONGEST_SHOWN_KEY).take_while(is_plain).count()]
}

fn namespace_elsewhere(
    block: Block<'_>,
    catalog: &Catalog,
    backend: &Backend,
    settings: &Settings,
) -> Option<String> {
    let (key, other) = set_elsewhere(block, catalog, settings, &Setting::NAMESPACE).pop()?;
    let (own, root) = (backend.name(), block.root);
    Some(format!(
        "{key} sets the namespace for {other} only, so {own} has none and clusters that share it \
         would merge: set {root}.namespace"
    ))
}

fn timeouts_elsewhere(
    block: Block<'_>,
    catalog: &Catalog,
    backend: &Backend,
    settings: &Settings,
) -> Vec<String> {
    // A store in memory ends with its process, so nobody waits there for a dead client's timeout.
    if backend.name() == "memory" {
        return Vec::new();
    }
    let (own, root) = (backend.name(), block.root);
    let timeout = settings.text(&Setting::SESSION_TIMEOUT).unwrap_or_default();
    let describe = |(key, other)| {
        format!(
            "{key} is not in effect: it sets the session timeout for {other} only, so {own} uses \
             {timeout}: set {root}.session-timeout"
        )
    };
    let keys = set_elsewhere(block, catalog, settings, &Setting::SESSION_TIMEOUT);
    keys.into_iter().map(describe).collect()
}

/// For a common setting that is given only under other back ends' names for it: each such key with
/// its source, and its back end.
fn set_elsewhere(
    block: Block<'_>,
    catalog: &Catalog,
    settings: &Settings,
    common: &Setting,
) -> Vec<(String, &'static str)> {
    if settings.is_set(common) {
        return Vec::new();
    }
    let key_of = |other: &Backend| {
        let given = block.find(other.table().iter().find(|it| it.name == common.name)?)?;
        Some((format!("{} (from {})", given.key, block.origin(&given)), other.name()))
    };
    catalog.iter().filter_map(key_of).collect()
}

/// Text that `.properties` and `.env` files take for a part of the value, unlike YAML or a shell.
fn suspect_text(setting: &Setting, settings: &Settings) -> Option<String> {
    let text = settings.text(setting)?;
    let what = if setting.is_secret {
        let bare = tidy(&Setting::USER, text);
        bare.is_some_and(|bare| bare != text).then_some("quotes or spaces around it")?
    } else {
        text.contains(" #").then_some("a comment after it")?
    };
    let (key, origin) = (settings.key(setting), settings.origin(setting));
    Some(format!("{key} (from {origin}) has {what}, taken as a part of the value"))
}

/// The name that takes the fewest edits to reach, and how many. Of equals, the first.
pub(super) fn nearest(
    key: &str,
    names: impl Iterator<Item = &'static str>,
) -> (usize, &'static str) {
    let key = relaxed(key);
    let distance = |name| (strsim::osa_distance(&key, &relaxed(name)), name);
    names.map(distance).min_by_key(|(edits, _)| *edits).unwrap_or_default()
}

/// The key with each segment relaxed, and its dots kept.
pub(super) fn by_segment(key: &str) -> String {
    key.split('.').map(relaxed).collect::<Vec<_>>().join(".")
}
