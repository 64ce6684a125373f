//! The settings of the application's own pool, below `spring.datasource.hikari`.
//!
//! They are used only if the URL comes from `spring.datasource.url`, because they then say where
//! that URL leads and how secure the connection is. The pool's size and timeouts are not read.

use rollkeep_api::{Origin, Result, Setting, Settings};

use super::{
    error::{key_and_origin, refuse},
    names::{names, relaxed_path},
};

pub(super) const ROOT: &str = "spring.datasource.hikari";
pub(super) const URL_KEY: &str = "spring.datasource.url";
const SCHEMA_KEY: &str = "spring.datasource.hikari.schema";
/// The setting that receives the pool's schema. Release 0.1.0 did not read it, so the back end
/// looks for tables that 0.1.0 left in the default schema. It does not for `current-schema`.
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

/// Fails if the pool and the URL name different schemas. The application then uses the pool's
/// schema, but release 0.1.0 used the URL's, so the tables may be in either.
pub(super) fn check_schema(settings: &Settings) -> Result<()> {
    let effective = &Setting::EFFECTIVE_SCHEMA;
    let is_named_twice =
        settings.key(&DRIVER_SCHEMA) == SCHEMA_KEY && *settings.origin(effective) == Origin::Url;
    let [pools, urls] = [&DRIVER_SCHEMA, effective].map(|it| settings.text(it).unwrap_or_default());
    if !is_named_twice || pools.eq_ignore_ascii_case(urls) {
        return Ok(());
    }
    refuse(
        &key_and_origin(settings, &DRIVER_SCHEMA),
        "the URL names another schema, so set registry.current-schema to the one with the tables",
    )
}
