//! The names of settings, and the rules for comparing and printing them.

pub(super) use rollkeep_api::sql_url::normalized as relaxed;
use rollkeep_api::{Setting, StoreUrl};

/// The key that all settings are below.
pub(super) const ROOT: &str = "registry";
/// The key below [`ROOT`] that describes the destination of a migration.
pub(super) const NEXT: &str = "next";
/// The setting that selects the back end by its name.
pub(super) const TYPE: Setting = Setting::new("type");
const MAX_PRINTED_LENGTH: usize = 100;
/// Other programs' words for a setting, and the name to suggest for each.
const SYNONYMS: [(&str, &str); 5] = [
    ("pwd", "password"),
    ("pass", "password"),
    ("uid", "user"),
    ("username", "user"),
    ("schema", "current-schema"),
];
/// Words that suggest a secret, besides [`StoreUrl::PASSWORD_NAMES`]. They are not in that list,
/// because it also refuses URLs, and these words occur in harmless names such as `bypass`.
const VAGUE_SECRET_WORDS: [&str; 2] = ["secret", "pass"];

/// Like [`relaxed`], but keeps the dots.
pub(super) fn relaxed_path(key: &str) -> String {
    key.split('.').map(relaxed).collect::<Vec<_>>().join(".")
}

/// A key without the `registry.` that it may start with.
pub(super) fn below_root(key: &str) -> &str {
    key.strip_prefix(ROOT).and_then(|rest| rest.strip_prefix('.')).unwrap_or(key)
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
    let (key, names): (_, Vec<_>) = (relaxed(key), names.collect());
    let synonyms = SYNONYMS.into_iter().filter(|(_, name)| names.contains(name));
    let distance = |(word, name)| (strsim::osa_distance(&key, &relaxed(word)), name);
    // A short synonym is near many words by chance.
    let synonyms = synonyms.map(distance).filter(|(edits, _)| *edits <= 1);
    names
        .iter()
        .map(|name| distance((*name, *name)))
        .chain(synonyms)
        .min_by_key(|(edits, _)| *edits)
        .unwrap_or_default()
}

/// Whether `name` is probably a mistyped form of a known name that is `edits` edits away from it.
pub(super) fn is_typo(name: &str, edits: usize) -> bool {
    // Short names, such as `ssl` and `url`, are near each other by chance.
    edits <= 2 && name.len() > 3 * edits
}

/// The start of a key that is safe to print. If a line has no separator, its key includes the
/// value, which may be a password.
pub(super) fn printable(key: &str) -> &str {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.[]".contains(byte);
    &key[..key.bytes().take(MAX_PRINTED_LENGTH).take_while(is_plain).count()]
}

/// Whether the value of an unknown name is probably a secret, as that of `pasword` is.
pub(super) fn suggests_secret(name: &str) -> bool {
    secret_word_end(printable(name)).is_some() || StoreUrl::has_password_inside(&format!("{name}="))
}

/// An unknown name as messages show it: `passwordhunter2` becomes `password…`. The rest is cut off
/// because it may be the secret itself, if the user forgot the `=`.
pub(super) fn redacted(name: &str) -> String {
    let name = printable(name);
    match secret_word_end(name) {
        Some(end) if end < name.len() => format!("{}…", &name[..end]),
        _ => name.to_owned(),
    }
}

/// Where the first word that suggests a secret ends, even if it is mistyped. `name` must be ASCII.
fn secret_word_end(name: &str) -> Option<usize> {
    let name = &name.to_ascii_lowercase();
    (0..name.len()).find_map(|start| {
        StoreUrl::PASSWORD_NAMES.into_iter().chain(VAGUE_SECRET_WORDS).find_map(|word| {
            // `password` may have two mistakes, `digest` one, and `pwd` none.
            let max_typos = word.len().saturating_sub(4) / 2;
            let rest = name.get(start..).filter(|rest| rest.starts_with(&word[..1]))?;
            let lengths = word.len() - max_typos..=rest.len().min(word.len() + max_typos);
            let fits = lengths.map(|length| (strsim::osa_distance(&rest[..length], word), length));
            let (typos, length) = fits.min()?;
            (typos <= max_typos).then_some(start + length)
        })
    })
}
