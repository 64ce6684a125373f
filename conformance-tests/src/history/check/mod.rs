//! The checks of a history. Each names the promise that was broken.

mod locks;
mod registers;
mod subscriptions;
mod values;

use std::{error::Error, fmt};

use super::record::History;

/// The promise that a [`History`] breaks. Its text says where.
#[derive(Debug, Clone)]
pub struct Violation(String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Violation {}

impl History {
    /// Checks that reads and writes are linearizable, that the lock had one holder at a time with
    /// rising tokens, and that subscriptions were complete and in order.
    pub fn check(&self) -> Result<(), Violation> {
        self.judge().map_err(|why| Violation(format!("{why:#}")))
    }

    pub(super) fn judge(&self) -> anyhow::Result<()> {
        let versions = values::versions(self)?;
        locks::check(self)?;
        subscriptions::check(self)?;
        registers::check(self, &versions)
    }
}

#[cfg(test)]
mod tests;
