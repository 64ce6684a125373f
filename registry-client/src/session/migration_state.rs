//! All that the rest of the session knows about a migration.
//!
//! `cutover/` decides these values. The types are here because links and the manager hold them,
//! and `cutover/` imports those.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use crate::config::Resolved;

/// The client's configuration, which a migration replaces with that of `registry.next`.
pub(super) struct ActiveConfig {
    first: Resolved,
    uses_next: AtomicBool,
}

impl ActiveConfig {
    pub(super) fn new(first: Resolved) -> Self {
        Self { first, uses_next: AtomicBool::new(false) }
    }

    pub(super) fn get(&self) -> &Resolved {
        let uses_next = self.uses_next.load(Ordering::Acquire);
        self.first.next().filter(|_| uses_next).unwrap_or(&self.first)
    }

    /// Makes the client open its later sessions in the next store.
    pub(super) fn switch_to_next(&self) {
        self.uses_next.store(true, Ordering::Release);
    }
}

/// How a migration affects one link.
pub(super) struct LinkMigration {
    /// Whether the link's store is the one that `registry.next` names.
    pub(super) is_on_next_store: bool,
    /// Cancelled once subscriptions may read this store.
    pub(super) subscriptions_ready: CancellationToken,
    /// Each commit under way holds this for reading. A freeze takes it for writing, to wait for
    /// their replies.
    pub(super) commits: RwLock<()>,
}
