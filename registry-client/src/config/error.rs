//! The error for a configuration that cannot be used.

use rollkeep_api::{Error, ErrorKind};

pub(super) fn config_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
