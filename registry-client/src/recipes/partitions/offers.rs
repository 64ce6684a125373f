//! The partitions that a member has gained and that the application has not taken yet.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use rollkeep_api::FencingToken;
use tokio::sync::Notify;

use super::partition::Ownership;

type Offer = (Arc<Ownership>, FencingToken);

/// Holds at most one offer for each partition, however long the application leaves it unread.
#[derive(Default)]
pub(super) struct Offers {
    waiting: Mutex<BTreeMap<u32, Offer>>,
    added: Notify,
}

impl Offers {
    pub(super) fn add(&self, ownership: Arc<Ownership>, token: FencingToken) {
        self.waiting.lock().insert(ownership.number, (ownership, token));
        self.added.notify_one();
    }

    /// Ends the ownership of a partition, unless the application has taken it.
    pub(super) fn withdraw(&self, number: u32) {
        if let Some((ownership, _)) = self.waiting.lock().remove(&number) {
            ownership.lease.end();
        }
    }

    /// Waits for an offer that is not lost yet. Only one task may call this at a time.
    pub(super) async fn take(&self) -> Offer {
        loop {
            let first = self.waiting.lock().pop_first();
            match first {
                Some((_, offer)) if offer.0.lease.is_live() => return offer,
                Some(_) => {}
                None => self.added.notified().await,
            }
        }
    }
}
