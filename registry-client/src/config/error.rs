//! The errors for a configuration that cannot be used.

use rollkeep_api::{Error, ErrorKind, Result, Setting, Settings};

pub(super) fn config_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

/// Fails because of something that the user has set and that Rollkeep cannot do.
pub(super) fn refuse<T>(subject: &str, advice: &str) -> Result<T> {
    Err(config_error(format!("{subject} cannot be honoured: {advice}")))
}

/// How a message names a setting, as in `registry.url (from app.yml)`.
pub(super) fn key_and_origin(settings: &Settings, setting: &Setting) -> String {
    format!("{} (from {})", settings.key(setting), settings.origin(setting))
}
