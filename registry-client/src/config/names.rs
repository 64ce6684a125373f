//! The names of settings, and the rules for comparing and printing them.

use rollkeep_api::Setting;

/// The key that all settings are below.
pub(super) const ROOT: &str = "registry";
/// The key below [`ROOT`] that describes the destination of a migration.
pub(super) const NEXT: &str = "next";
/// The setting that selects the back end by its name.
pub(super) const TYPE: Setting = Setting::new("type");
const MAX_PRINTED_LENGTH: usize = 100;

/// The form that all spellings of a key share. For example, `hikari-config.jdbc-url`,
/// `hikariConfig.jdbcUrl` and `HIKARI_CONFIG_JDBC_URL` all become `hikariconfigjdbcurl`.
pub(super) fn relaxed(key: &str) -> String {
    let letters = key.trim().chars().filter(|c| !matches!(c, '-' | '_' | '.'));
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

/// Like [`relaxed`], but keeps the dots.
pub(super) fn relaxed_path(key: &str) -> String {
    key.split('.').map(relaxed).collect::<Vec<_>>().join(".")
}

/// A setting's names, with the one that wins first. An alias is specific to one back end, so it
/// wins over the common name. The exception is `url`, because it has selected the back end.
pub(super) fn names(setting: &Setting) -> impl Iterator<Item = &'static str> + use<> {
    let mut names = setting.aliases.to_vec();
    names.insert(if setting.name == Setting::URL.name { 0 } else { names.len() }, setting.name);
    names.into_iter()
}

/// The setting that `key` names in any spelling, and the table's own spelling of that name.
pub(super) fn lookup<'t>(table: &'t [Setting], key: &str) -> Option<(&'t Setting, &'static str)> {
    let key = relaxed(key);
    table.iter().find_map(|it| Some((it, names(it).find(|name| relaxed(name) == key)?)))
}

/// The edit distance from `key` to the most similar name, and that name. The first wins a tie.
pub(super) fn nearest(
    key: &str,
    names: impl Iterator<Item = &'static str>,
) -> (usize, &'static str) {
    let key = relaxed(key);
    let distance = |name| (strsim::osa_distance(&key, &relaxed(name)), name);
    names.map(distance).min_by_key(|(edits, _)| *edits).unwrap_or_default()
}

/// The start of a key that is safe to print. If a line has no separator, its key includes the
/// value, which may be a password.
pub(super) fn printable(key: &str) -> &str {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.[]".contains(byte);
    &key[..key.bytes().take(MAX_PRINTED_LENGTH).take_while(is_plain).count()]
}
