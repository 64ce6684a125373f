//! Which of its records a client may have in the store.

use std::collections::VecDeque;

use rollkeep_api::{Key, Result, SessionId};

use crate::reserved::ClientRecord;

/// How many records whose creation went unanswered are remembered, to be removed.
const UNANSWERED_KEPT: usize = 8;

/// The records that this client may have in the store, across its sessions.
///
/// Every commit is conditional on a record, so deleting one stops all requests sent under it from
/// landing late. An epoch is used only once the one request that creates it was answered; a late
/// request can therefore bring back no record that a write depends on.
#[derive(Debug, Default)]
pub(crate) struct RecordKeys {
    last: u64,
    used: Option<Key>,
    unanswered: VecDeque<Key>,
}

impl RecordKeys {
    /// The key of a new record, and the earlier ones that go in the same commit.
    pub(crate) fn propose(&mut self, session: SessionId) -> Result<(Key, Vec<Key>)> {
        self.last += 1;
        let key = ClientRecord::directory()?.join(&format!("{session}-{}", self.last))?;
        let earlier = self.all();
        if self.unanswered.len() == UNANSWERED_KEPT {
            self.unanswered.pop_front();
        }
        self.unanswered.push_back(key.clone());
        Ok((key, earlier))
    }

    pub(crate) fn all(&self) -> Vec<Key> {
        self.used.iter().chain(&self.unanswered).cloned().collect()
    }

    pub(crate) fn confirm(&mut self, key: Key) {
        self.unanswered.clear();
        self.used = Some(key);
    }
}
