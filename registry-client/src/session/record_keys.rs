//! Tracks the keys under which the client may have a record in the store.

use std::collections::VecDeque;

use rollkeep_api::{Key, Result, SessionId};

use crate::reserved::ClientRecord;

/// How many unanswered requests to create a record are remembered, so that those records can be
/// removed.
const UNANSWERED_KEPT: usize = 8;

/// The keys of the records that this client may have in the store, across its sessions.
///
/// Every commit requires the client's current record, so deleting that record stops all earlier
/// requests from being applied late. A key is used only after the one request that creates it got a
/// reply. So a late request can never create a record that a write depends on.
#[derive(Debug, Default)]
pub(crate) struct RecordKeys {
    last: u64,
    used: Option<Key>,
    /// The session that stored `used`, unless the client has since removed that record itself.
    stored_by: Option<SessionId>,
    unanswered: VecDeque<Key>,
}

impl RecordKeys {
    /// Returns the key for a new record, and the earlier keys to delete in the same commit.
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

    /// The record that must still exist for `session` to replace it. If it is gone, and no request
    /// without a reply has replaced it, then another client has evicted this one.
    pub(crate) fn required(&self, session: SessionId) -> Option<Key> {
        self.used.clone().filter(|_| self.stored_by == Some(session))
    }

    /// Call this before the client removes its own record.
    pub(crate) fn stop_requiring(&mut self) {
        self.stored_by = None;
    }

    pub(crate) fn confirm(&mut self, key: Key, session: SessionId) {
        self.stored_by = Some(session);
        self.unanswered.clear();
        self.used = Some(key);
    }
}
