//! Finding what another session owns, and ending that session.

use std::{collections::BTreeSet, pin::pin};

use futures::TryStreamExt;
use rollkeep_api::{Depth, Entry, Key, Result, SessionId};

use crate::{
    Client, reserved,
    session::{Attempt, CallKind},
};

/// The entries that one session owns in the namespace.
pub(crate) struct OwnedEntries {
    /// All of them, including those under `/.registry`.
    pub(crate) entries: Vec<Entry>,
    /// The keys of those that are tickets of a lock.
    pub(crate) tickets: BTreeSet<Key>,
    owner: SessionId,
    /// The session of this client in which they were listed.
    listed_in: SessionId,
}

impl Client {
    /// Reads the whole namespace, because no store can list keys by their owner.
    pub(crate) async fn entries_owned_by(&self, owner: SessionId) -> Result<OwnedEntries> {
        let list = move |attempt: Attempt| async move {
            let mut entries = Vec::new();
            for top in [reserved::directory()?, Key::root()] {
                let mut pages = pin!(attempt.pages(&top, Depth::All));
                while let Some(page) = pages.try_next().await? {
                    entries.extend(page.into_iter().filter(|entry| entry.owner == Some(owner)));
                }
            }
            let is_ticket = |entry: &&Entry| attempt.link.registry().ticket_kind(entry).is_some();
            let tickets = entries.iter().filter(is_ticket).map(|entry| entry.key.clone()).collect();
            Ok(OwnedEntries { entries, tickets, owner, listed_in: attempt.link.session_id() })
        };
        self.manager.retry_in_task(CallKind::Read, list).await
    }

    /// Ends the session that owns these entries, and returns true.
    ///
    /// Returns false if this client has opened a new session since it listed them. It may then be
    /// on another store, where the same id names another session.
    pub(crate) async fn end_owner_of(&self, owned: &OwnedEntries) -> Result<bool> {
        let OwnedEntries { owner, listed_in, .. } = *owned;
        let end = move |attempt: Attempt| async move {
            if attempt.link.session_id() != listed_in {
                return Ok(false);
            }
            attempt.end_session(owner).await.map(|()| true)
        };
        self.manager.retry_in_task(CallKind::Write, end).await
    }
}
