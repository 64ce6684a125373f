//! Lets a `rollkeep` inside `lock`, `register`, `once` or `group` use its parent's store.
//!
//! The parent passes on its options, and not the settings that they resolve to. So a password that
//! is in a file or in another variable is not copied.

use std::{collections::BTreeMap, env, ffi::OsString, path};

use rollkeep::{Overrides, Resolved, api::Setting};
use serde::{Deserialize, Serialize};

use super::store_options::StoreOptions;
use crate::error::{CliError, CliResult};

pub const VARIABLE: &str = "ROLLKEEP_PARENT";

/// The JSON in [`VARIABLE`]. Parent and child may be different releases, so only add to it.
#[derive(Serialize, Deserialize)]
struct Parent {
    file: Option<OsString>,
    settings: Overrides,
    /// A checksum of each `REGISTRY_*` variable. The child compares these with its own variables,
    /// to find those that a script has set since.
    variables: BTreeMap<String, u32>,
}

/// The value of [`VARIABLE`] for the children of this process. `resolved` is the configuration that
/// its `options` gave.
pub fn value_for_children(options: &StoreOptions, resolved: &Resolved) -> CliResult<String> {
    let file = options.file.as_ref().map(path::absolute).transpose();
    let file = file
        .map_err(|cause| CliError::failed(format!("cannot find the working directory: {cause}")))?;
    let variables = Overrides::from_environment().0.into_iter();
    let parent = Parent {
        file: file.map(Into::into),
        settings: options.settings.clone().for_child(resolved),
        variables: variables.map(|(key, value)| (key, checksum(&value))).collect(),
    };
    serde_json::to_string(&parent).map_err(CliError::failed)
}

/// Adds the parent's options to this process's own, unless this process names its own store. The
/// process's own options win.
///
/// A variable that the script has set counts as one of the process's own options. Otherwise the
/// parent's options would win over it, because options win over variables.
pub fn add_inherited(own: StoreOptions) -> CliResult<StoreOptions> {
    if own.file.is_some() || own.settings.names_store() {
        return Ok(own);
    }
    let Some(parent) = read_parent()? else { return Ok(own) };
    let mut set_by_script = Overrides::from_environment();
    set_by_script.0.retain(|(key, value)| parent.variables.get(key) != Some(&checksum(value)));
    if set_by_script.names_store() {
        return Ok(own);
    }

    let mut options = StoreOptions { file: parent.file.map(Into::into), settings: parent.settings };
    if set_by_script.0.is_empty() && own.is_empty() {
        return Ok(options);
    }
    // Only the back end knows which keys are aliases of each other. If this fails, the command
    // reports the error when it resolves the whole configuration.
    let table = options.config().resolve().map_or(Setting::COMMON.to_vec(), |store| store.table());
    options.settings.add_stronger(set_by_script, own.settings, &table);
    Ok(options)
}

fn read_parent() -> CliResult<Option<Parent>> {
    let Some(value) = env::var_os(VARIABLE).filter(|it| !it.is_empty()) else { return Ok(None) };
    // The parser's message could quote a password.
    serde_json::from_slice(value.as_encoded_bytes()).map(Some).map_err(|_| {
        CliError::usage(format!(
            "the variable {VARIABLE} was not set by rollkeep: unset it, or give --url or --config"
        ))
    })
}

/// The 32-bit FNV-1a hash. Unlike the standard library's hasher, it is the same in every build.
fn checksum(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
