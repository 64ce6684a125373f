//! The settings of the application's own pool, below `spring.datasource.hikari`.
//!
//! They count when the URL comes from `spring.datasource.url`, because they then say where that URL
//! leads and how secure the connection is. The pool's size and timeouts are not read.

use rollkeep_api::{Origin, Result, Setting, Settings};

use super::{
    error::config_error,
    names::{names, relaxed_path},
};

pub(super) const ROOT: &str = "spring.datasource.hikari";
const URL_KEY: &str = "spring.datasource.url";
const SCHEMA_KEY: &str = "spring.datasource.hikari.schema";
/// Release 0.1.0 did not read this setting, so a schema in it gets the check of the old location.
/// One in `current-schema` would not.
const DRIVER_SCHEMA: Setting = Setting::new("hikari-config.data-source-properties.current-schema");

pub(super) fn is_in_use(settings: &Settings) -> bool {
    settings.key(&Setting::URL) == URL_KEY
}

/// Whether a key below `hikari-config`, given as a relaxed path, is also read from [`ROOT`].
pub(super) fn is_read(path: &str) -> bool {
    ["catalog", "connectioninitsql"].contains(&path) || path.starts_with("datasourceproperties.")
}

/// The pool's keys for a setting, with the one that wins first.
pub(super) fn keys(setting: &Setting) -> Vec<String> {
    let below = names(setting).filter_map(|name| name.strip_prefix("hikari-config."));
    let keys = below.filter(|it| is_read(&relaxed_path(it))).map(|it| format!("{ROOT}.{it}"));
    let schema = (setting.name == DRIVER_SCHEMA.name).then(|| SCHEMA_KEY.to_owned());
    schema.into_iter().chain(keys).collect()
}

/// Refuses a `jdbc-url` that leads the application to another place than the URL in use.
pub(super) fn check_url(settings: &Settings, pools_url: Option<(String, Origin)>) -> Result<()> {
    match pools_url {
        Some((url, origin))
            if is_in_use(settings) && settings.text(&Setting::URL) != Some(url.trim()) =>
        {
            Err(config_error(format!(
                "{ROOT}.jdbc-url (from {origin}) cannot be honoured: it differs from {URL_KEY}, \
                 so set registry.url to the one that has the tables"
            )))
        }
        _ => Ok(()),
    }
}

/// Hikari's `schema` wins over the URL's in the application, but the URL's has always won here.
pub(super) fn check_schema(settings: &Settings) -> Result<()> {
    let effective = &Setting::EFFECTIVE_SCHEMA;
    let is_named_twice =
        settings.key(&DRIVER_SCHEMA) == SCHEMA_KEY && *settings.origin(effective) == Origin::Url;
    let [pools, urls] = [&DRIVER_SCHEMA, effective].map(|it| settings.text(it).unwrap_or_default());
    if !is_named_twice || pools.eq_ignore_ascii_case(urls) {
        return Ok(());
    }
    Err(config_error(format!(
        "{SCHEMA_KEY} (from {}) cannot be honoured: the URL names another schema, so set \
         registry.current-schema to the one that has the tables",
        settings.origin(&DRIVER_SCHEMA)
    )))
}
