//! The kinds of client.

/// What a client was opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Application,
    /// Runs a migration. It may enter a namespace in any state, ignores a freeze, and never
    /// switches to the next store.
    Migrator,
    /// Writes nothing, not even a client record. A migration does not know of it, and it follows
    /// only once the migration is decided.
    ReadOnly,
}
