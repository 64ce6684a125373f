//! Lets a `rollkeep` inside `lock`, `register`, `once` or `group` use its parent's store.
//!
//! The parent passes on its options, and not the settings that they resolve to. So a password that
//! is in a file or in another variable is not copied.

use std::{collections::BTreeMap, env, ffi::OsString};

use rollkeep::api::Setting;
use serde::{Deserialize, Serialize};

use super::{
    absolute_paths::make_paths_absolute,
    store_options::{StoreOptions, find_setting, relaxed, retain_parameters},
};
use crate::error::{CliError, CliResult};

pub const VARIABLE: &str = "ROLLKEEP_PARENT";

/// The [`relaxed`] keys that say which store to use.
const STORE_KEYS: [&str; 5] =
    ["url", "type", "hikariconfigjdbcurl", "zookeeperconnectstring", "endpoints"];

/// The JSON in [`VARIABLE`]. Parent and child may be different releases, so only add to it.
#[derive(Serialize, Deserialize)]
struct Parent {
    file: Option<OsString>,
    settings: Vec<(String, String)>,
    /// A checksum of each `REGISTRY_*` variable, by its [`relaxed`] key. It shows the child which
    /// variables a script has set since.
    variables: BTreeMap<String, u32>,
}

/// The value of [`VARIABLE`] for the children of a process that uses these options.
pub fn value_for_children(mut options: StoreOptions) -> CliResult<String> {
    make_paths_absolute(&mut options)?;
    // Operators tell clients apart by their names, so each process keeps its own.
    let is_inherited = |key: &str| !relaxed(key).ends_with("clientname");
    options.settings.retain(|(key, _)| is_inherited(key));
    for (_, url) in options.settings.iter_mut().filter(|(key, _)| relaxed(key).ends_with("url")) {
        *url = retain_parameters(url, is_inherited);
    }
    let parent = Parent {
        file: options.file.map(Into::into),
        settings: options.settings,
        variables: registry_variables().map(|(key, value)| (key, checksum(&value))).collect(),
    };
    serde_json::to_string(&parent).map_err(CliError::failed)
}

/// Puts the parent's options below this process's own, unless this process names its own store.
///
/// A variable that the script has set counts as one of its own options. Otherwise the parent's
/// options would win over it, as options win over variables.
pub fn add_inherited(own: StoreOptions) -> CliResult<StoreOptions> {
    let names_store = |(key, _): &(String, String)| STORE_KEYS.contains(&relaxed(key).as_str());
    if own.file.is_some() || own.settings.iter().any(names_store) {
        return Ok(own);
    }
    let Some(parent) = read_parent()? else { return Ok(own) };
    let mut set_by_script: Vec<_> = registry_variables()
        .filter(|(key, value)| parent.variables.get(key) != Some(&checksum(value)))
        .collect();
    set_by_script.retain(|variable| !(names_store(variable) && variable.1.is_empty()));
    if set_by_script.iter().any(names_store) {
        return Ok(own);
    }

    let mut options = StoreOptions { file: parent.file.map(Into::into), settings: parent.settings };
    if set_by_script.is_empty() && own.settings.is_empty() {
        return Ok(options);
    }
    // If this fails, the command reports the error when it resolves the whole configuration.
    let table = options.config().resolve().map_or(Setting::COMMON.to_vec(), |store| store.table());
    remove_replaced(&mut options, &set_by_script, &table);
    // Other programs use `REGISTRY_*` variables too, so only known ones become settings.
    options.settings.extend(
        set_by_script
            .into_iter()
            .filter_map(|(key, value)| Some((find_setting(&table, &key)?.name.to_owned(), value))),
    );
    remove_replaced(&mut options, &own.settings, &table);
    options.settings.extend(own.settings);
    Ok(options)
}

fn read_parent() -> CliResult<Option<Parent>> {
    let Some(value) = env::var_os(VARIABLE).filter(|it| !it.is_empty()) else { return Ok(None) };
    // The parser's message could quote a password.
    serde_json::from_slice(value.as_encoded_bytes()).map(Some).map_err(|_| {
        CliError::usage(format!(
            "{VARIABLE} does not have a value that rollkeep wrote: unset it, or give --url or --config"
        ))
    })
}

/// Removes the settings that could win over `stronger` ones, even though they come earlier.
fn remove_replaced(options: &mut StoreOptions, stronger: &[(String, String)], table: &[Setting]) {
    let name = |key: &str| relaxed(find_setting(table, key).map_or(key, |setting| setting.name));
    let replaces = |new: &str, old: &str| match new {
        // An account or a path that was meant for another next store must not be kept.
        "next" | "nexturl" | "nexttype" => old.starts_with("next"),
        "password" | "nextpassword" => old.strip_suffix("file").unwrap_or(old) == new,
        _ => old == new,
    };
    let stronger: Vec<String> = stronger.iter().map(|(key, _)| name(key)).collect();
    options.settings.retain(|(key, _)| !stronger.iter().any(|new| replaces(new, &name(key))));
}

/// The `REGISTRY_*` variables, by their [`relaxed`] keys below `registry`.
fn registry_variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| {
        let key = relaxed(name.to_str()?).strip_prefix("registry")?.to_owned();
        Some((key, value.to_string_lossy().into_owned()))
    })
}

/// The 32-bit FNV-1a hash. Unlike the standard library's hasher, it is the same in every build.
fn checksum(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
