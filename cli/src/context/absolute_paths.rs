//! Makes the paths in a configuration mean the same files from any working directory.

use std::path::{self, Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rollkeep::{
    Resolved,
    api::{Origin, Setting},
};

use super::store_options::{StoreOptions, below_root, find_setting, relaxed, retain_parameters};
use crate::error::{CliError, CliResult};

/// The settings that name a file, besides those whose names end in `-file`.
const FILE_SETTINGS: [&str; 3] = ["ssl-root-cert", "ssl-cert", "ssl-key"];
/// The value of `ssl-root-cert` that is not a file.
const SYSTEM_AUTHORITIES: &str = "system";
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-');

/// Adds a setting for each relative path that is in effect, whichever source it came from.
pub fn make_paths_absolute(options: &mut StoreOptions) -> CliResult {
    // A named pipe can be read only once, and connecting needs its content.
    if options.file.as_deref().is_none_or(Path::is_file) {
        let resolved = options.config().resolve()?;
        for (prefix, store) in [("", Some(&resolved)), ("next.", resolved.next())] {
            let Some(store) = store else { continue };
            options.settings.extend(files(store));
            options.settings.extend(sqlite_url(store).map(|url| (format!("{prefix}url"), url)));
        }
    }
    if let Some(file) = &mut options.file {
        *file = path::absolute(&file).map_err(|cause| {
            CliError::failed(format!("cannot find the working directory: {cause}"))
        })?;
    }
    Ok(())
}

fn files(store: &Resolved) -> impl Iterator<Item = (String, String)> {
    let settings = store.settings();
    let is_file = |it: &Setting| it.name.ends_with("-file") || FILE_SETTINGS.contains(&it.name);
    // A driver's own variable, such as `PGSSLROOTCERT`, does not mean quite the same as the key.
    let is_key = move |it: &Setting| match settings.origin(it) {
        Origin::Variable(name) => relaxed(name).starts_with("registry"),
        origin => !matches!(origin, Origin::Derived(_)),
    };
    store.table().into_iter().filter(is_file).filter(is_key).filter_map(|setting| {
        let text = settings.text(&setting).filter(|text| *text != SYSTEM_AUTHORITIES)?;
        let relative = Some(Path::new(text)).filter(|it| it.is_relative())?;
        let absolute = path::absolute(relative).ok()?.to_str()?.to_owned();
        // The key that it was given under, because one of a setting's names may win over another.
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
    let is_in_effect = |name: &str| {
        find_setting(&table, name).is_none_or(|it| *settings.origin(it) == Origin::Url)
    };
    let query = retain_parameters(query, is_in_effect);
    Some(format!("sqlite:{}{query}", utf8_percent_encode(file, ESCAPED_IN_URL)))
}
