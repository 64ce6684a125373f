//! Whether a subscription is keeping up with the store, and if not, why.

use std::sync::{Arc, atomic::Ordering};

use rollkeep_api::Error;
use tokio::sync::watch;

use crate::session::SessionManager;

/// Holds a cause from the moment a subscription loses its watch until it has caught up. For that
/// time, the subscription counts in the client's [`Health`](crate::Health).
pub(super) struct Staleness {
    manager: Arc<SessionManager>,
    cause: watch::Sender<Option<Error>>,
}

impl Staleness {
    pub(super) fn new(manager: Arc<SessionManager>) -> Self {
        Self { manager, cause: watch::Sender::new(None) }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Option<Error>> {
        self.cause.subscribe()
    }

    pub(super) fn set(&self, cause: Option<Error>) {
        let count = &self.manager.stale_subscriptions;
        self.cause.send_modify(|current| {
            match (current.is_some(), cause.is_some()) {
                (false, true) => _ = count.fetch_add(1, Ordering::Relaxed),
                (true, false) => _ = count.fetch_sub(1, Ordering::Relaxed),
                _ => {}
            }
            *current = cause;
        });
    }
}

impl Drop for Staleness {
    fn drop(&mut self) {
        self.set(None);
    }
}
