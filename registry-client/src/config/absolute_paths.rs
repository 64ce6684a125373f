//! Makes the paths in a configuration mean the same files from any working directory.

use std::path::{self, Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rollkeep_api::{Origin, Setting};

use super::{
    names::{ROOT, below_root, lookup, relaxed},
    resolved::Resolved,
};

/// The settings that name a file, besides those whose names end in `-file`.
const FILE_SETTINGS: [&str; 3] = ["ssl-root-cert", "ssl-cert", "ssl-key"];
/// The value of `ssl-root-cert` that is not a file.
const SYSTEM_AUTHORITIES: &str = "system";
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-');

/// Returns a key and an absolute path for each relative path in effect, from whichever source.
pub(super) fn absolute_paths(resolved: &Resolved) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    for (url_key, store) in [("url", Some(resolved)), ("next.url", resolved.next())] {
        let Some(store) = store else { continue };
        settings.extend(files(store));
        settings.extend(sqlite_url(store).map(|url| (url_key.to_owned(), url)));
    }
    settings
}

/// The URL with only the parameters whose names `keep` accepts.
pub(super) fn retain_parameters(url: &str, keep: impl Fn(&str) -> bool) -> String {
    let Some((start, query)) = url.split_once('?') else { return url.to_owned() };
    let is_kept = |parameter: &&str| parameter.split('=').next().is_some_and(&keep);
    match query.split('&').filter(is_kept).collect::<Vec<_>>() {
        kept if kept.is_empty() => start.to_owned(),
        kept => format!("{start}?{}", kept.join("&")),
    }
}

fn files(store: &Resolved) -> impl Iterator<Item = (String, String)> {
    let settings = store.settings();
    let is_file = |it: &Setting| it.name.ends_with("-file") || FILE_SETTINGS.contains(&it.name);
    // A driver's own variable, such as `PGSSLROOTCERT`, does not mean quite the same as the key.
    let is_key = move |it: &Setting| match settings.origin(it) {
        Origin::Variable(name) => relaxed(name).starts_with(ROOT),
        origin => !matches!(origin, Origin::Derived(_)),
    };
    store.table().into_iter().filter(is_file).filter(is_key).filter_map(|setting| {
        let text = settings.text(&setting).filter(|text| *text != SYSTEM_AUTHORITIES)?;
        let relative = Some(Path::new(text)).filter(|it| it.is_relative())?;
        let absolute = path::absolute(relative).ok()?.to_str()?.to_owned();
        // This keeps the user's key. If that was an alias, it would win over the setting's name.
        Some((below_root(&settings.key(&setting)).to_owned(), absolute))
    })
}

/// The URL with an absolute path, if the store is an SQLite file whose URL does not have one.
fn sqlite_url(store: &Resolved) -> Option<String> {
    let settings = store.settings();
    let url = settings.url().ok()?.filter(|url| url.scheme() == "sqlite")?;
    let file = settings.text(&Setting::EFFECTIVE_DATABASE).filter(|file| *file != url.path())?;
    // The name of a directory that is not UTF-8 cannot be written in a URL.
    if file.contains(char::REPLACEMENT_CHARACTER) {
        return None;
    }
    let text = settings.text(&Setting::URL)?;
    let query = text.find('?').map_or("", |start| &text[start..]);
    // The new URL wins over every file and variable, so a parameter that lost to one is left out.
    let table = store.table();
    let is_in_effect =
        |name: &str| lookup(&table, name).is_none_or(|(it, _)| *settings.origin(it) == Origin::Url);
    let query = retain_parameters(query, is_in_effect);
    Some(format!("sqlite:{}{query}", utf8_percent_encode(file, ESCAPED_IN_URL)))
}
