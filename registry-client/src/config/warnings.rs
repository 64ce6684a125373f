//! Warns about settings that are allowed but are probably mistakes.

use rollkeep_api::{Result, Setting, Settings};

use super::{
    backends::{Backend, Backends},
    error::key_and_origin,
    names::{TYPE, names, nearest, printable, redacted},
    section::{Found, Section, trim},
};

/// The most warnings of one kind. More would only make the first ones hard to find.
const MAX_WARNINGS: usize = 20;

pub(super) fn warnings(
    section: &Section,
    backends: &Backends,
    backend: &Backend,
    settings: &Settings,
) -> Result<Vec<String>> {
    let (own, root, table) = (backend.name(), &section.root, backend.table());
    let mut warnings = unknown_keys(section, backends, &table);
    if !settings.is_set(&Setting::NAMESPACE)
        && let Some((key, other)) = keys_by_backend(section, backends, &Setting::NAMESPACE)?.pop()
    {
        warnings.push(format!(
            "{key} sets the namespace for {other} only, so {own} has none, and the keys of \
             clusters that share the store would merge: set {root}.namespace"
        ));
    }
    // A store in memory ends with its process, so nobody waits there for a dead client's timeout.
    if !settings.is_set(&Setting::SESSION_TIMEOUT) && own != "memory" {
        let timeout = settings.text(&Setting::SESSION_TIMEOUT).unwrap_or_default();
        for (key, other) in keys_by_backend(section, backends, &Setting::SESSION_TIMEOUT)? {
            warnings.push(format!(
                "{key} is not in effect: it sets the session timeout for {other} only, so {own} \
                 uses {timeout}. To change that, set {root}.session-timeout"
            ));
        }
    }
    let used = table.iter().filter(|setting| !setting.is_ignored);
    warnings.extend(used.filter_map(|setting| suspect_text(setting, settings)));
    warnings.extend_from_slice(settings.warnings());
    Ok(warnings)
}

fn unknown_keys(section: &Section, backends: &Backends, table: &[Setting]) -> Vec<String> {
    let all: Vec<Setting> = backends.iter().flat_map(Backend::table).collect();
    let unknown = section.properties_below(&section.root).filter(|it| !backends.has_key(&it.path));
    let describe = |Found { property, origin, .. }: Found<'_>| {
        let (key, shown) = (printable(&property.key), redacted(&property.key));
        if property.key[key.len()..].starts_with(['：', '＝']) {
            return format!(
                "{shown} (from {origin}) is ignored: type a plain : or = after it, not a wide one"
            );
        }
        let candidates = table.iter().chain([&TYPE]).chain(&all).flat_map(names);
        let below_root = key.get(section.root.len()..).unwrap_or_default();
        let ((_, name), root) = (nearest(below_root, candidates), &section.root);
        format!("{shown} (from {origin}) is unknown and ignored: the nearest key is {root}.{name}")
    };
    truncate(unknown.map(describe), "keys")
}

/// Keeps the first warnings of one kind, and adds a note if there were more.
pub(super) fn truncate(warnings: impl IntoIterator<Item = String>, kind: &str) -> Vec<String> {
    let mut warnings: Vec<String> = warnings.into_iter().take(MAX_WARNINGS + 1).collect();
    if let Some(last) = warnings.get_mut(MAX_WARNINGS) {
        *last = format!("more {kind} are ignored: correct those above to see them");
    }
    warnings
}

/// Finds the back ends for which a common setting has a value, under any of their aliases. Returns
/// the key with its origin, and the back end's name.
fn keys_by_backend(
    section: &Section,
    backends: &Backends,
    common: &Setting,
) -> Result<Vec<(String, &'static str)>> {
    let mut keys = Vec::new();
    for backend in backends.iter() {
        let mut table = backend.table();
        table.retain(|setting| setting.name == common.name);
        if let Some(it) = section.find(&table)?.get(common.name) {
            keys.push((format!("{} (from {})", it.candidate.key, it.origin), backend.name()));
        }
    }
    Ok(keys)
}

/// Warns about quotes, spaces and comments that became a part of a value. YAML and shells remove
/// them, but `.properties` and `.env` files do not.
fn suspect_text(setting: &Setting, settings: &Settings) -> Option<String> {
    let text = settings.text(setting)?;
    let what = if setting.is_secret {
        let bare = trim(&Setting::USER, text);
        bare.is_some_and(|bare| bare != text).then_some("quotes or spaces around it")?
    } else {
        text.contains(" #").then_some("a comment after it")?
    };
    let subject = key_and_origin(settings, setting);
    Some(format!("{subject} has {what}, and Rollkeep reads that as a part of the value"))
}
