//! Whether a session may write.

use crate::error::{Error, ErrorKind, Result};

/// What a session was opened for. Rollkeep's own back ends share this type, and it is not part of
/// the API.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Reading and writing.
    ReadWrite,
    /// Only reading. The session changes no key, and needs no write for its own upkeep.
    ReadOnly,
}

impl Access {
    /// Fails with `Denied` unless the session may write.
    pub fn check_writable(self) -> Result<()> {
        match self {
            Self::ReadWrite => Ok(()),
            Self::ReadOnly => Err(Error::new(ErrorKind::Denied, "the session is read-only")),
        }
    }
}
