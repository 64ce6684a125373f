//! What the client wants a registered key to hold, and the writes that make the store agree.

use rollkeep_api::{Bytes, Entry, ErrorKind, Key, Result, SessionId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{Fence, Transaction, session::Attempt};

/// The state of the registration that has a key at present.
pub(super) struct Publication {
    value: Bytes,
    /// False while it is unknown whether the update to `value` was applied.
    is_value_confirmed: bool,
    /// The client's sessions that may own the key: the one that last published it, then any whose
    /// try to publish it got no reply.
    owners: Vec<SessionId>,
    /// Must hold for the key to be published again.
    fence: Option<Fence>,
    tokens: EndTokens,
}

/// How a registration and its publication tell each other that they have ended.
#[derive(Clone)]
pub(super) struct EndTokens {
    /// Cancelled once the registration is withdrawn, dropped or lost, or the client has ended.
    pub(super) ended: CancellationToken,
    /// Cancelled before `ended`, if the registration is lost.
    pub(super) lost: CancellationToken,
}

impl EndTokens {
    pub(super) fn ended() -> Self {
        let tokens = Self { ended: CancellationToken::new(), lost: CancellationToken::new() };
        tokens.ended.cancel();
        tokens
    }
}

impl Publication {
    /// The state of a key that `session` has published, or has tried to. It replaces `earlier`.
    pub(super) fn new(
        value: Bytes,
        session: SessionId,
        fence: Option<Fence>,
        tokens: EndTokens,
        earlier: Option<Self>,
    ) -> Self {
        let mut publication =
            Self { value, is_value_confirmed: true, owners: Vec::new(), fence, tokens };
        if let Some(mut earlier) = earlier.filter(|_| !publication.is_wanted()) {
            publication.owners = std::mem::take(&mut earlier.owners);
        }
        publication.add_owner(session);
        publication
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.tokens.ended.is_cancelled()
    }

    /// Makes sure that the attempt's session owns the key. Fails with the store's refusal if the
    /// registration is lost.
    pub(super) async fn keep_published(&mut self, key: &Key, attempt: &Attempt) -> Result<()> {
        if self.owners != [attempt.link.session_id()] {
            return self.publish_again(key, attempt).await;
        }
        if !self.is_value_confirmed {
            self.read_back(key, attempt).await?;
        }
        // A read could mistake the session's expiry for an operator's delete. A commit cannot,
        // because it fails in an expired session.
        Transaction::new().if_owned(key).send(attempt).await.map(drop)
    }

    /// Deletes the key if one of the client's sessions owns it.
    pub(super) async fn withdraw(&mut self, key: &Key, attempt: &Attempt) -> Result<()> {
        let is_own_session = self.owners == [attempt.link.session_id()];
        loop {
            let delete = if is_own_session {
                Transaction::new().if_owned(key)
            } else {
                let Some(entry) = self.read_back(key, attempt).await? else { return Ok(()) };
                Transaction::new().if_version(key, entry.version)
            };
            match delete.delete(key).send(attempt).await {
                Err(error) if error.kind() != ErrorKind::ConditionFailed => return Err(error),
                Err(_) if !is_own_session => {}
                _ => return Ok(()),
            }
        }
    }

    async fn publish_again(&mut self, key: &Key, attempt: &Attempt) -> Result<()> {
        let session = attempt.link.session_id();
        self.add_owner(session);
        loop {
            // The store may still have an old session, or an earlier try may have been applied.
            let own_entry = self.read_back(key, attempt).await?;
            let publish = self.fence.iter().fold(Transaction::new(), Transaction::fenced);
            let publish = match &own_entry {
                Some(entry) => publish.if_version(key, entry.version),
                None => publish.if_absent(key),
            };
            match publish.put_ephemeral(key, &self.value).send(attempt).await {
                Ok(_) => break,
                Err(error) if error.kind() == ErrorKind::ConditionFailed && own_entry.is_some() => {
                }
                Err(error) => {
                    if error.kind() == ErrorKind::Lost && own_entry.is_some() {
                        self.withdraw(key, attempt).await?;
                    }
                    return Err(error);
                }
            }
        }
        (self.owners, self.is_value_confirmed) = (vec![session], true);
        Ok(())
    }

    /// The key's entry, if one of the client's sessions owns it. That entry also shows whether an
    /// unconfirmed update was applied.
    async fn read_back(&mut self, key: &Key, attempt: &Attempt) -> Result<Option<Entry>> {
        attempt.block_late_requests().await?;
        let is_own = |entry: &Entry| entry.owner.is_some_and(|it| self.owners.contains(&it));
        let entry = attempt.get(key).await?.filter(is_own);
        if let Some(entry) = entry.as_ref().filter(|_| !self.is_value_confirmed) {
            (self.value, self.is_value_confirmed) = (entry.value.clone(), true);
        }
        Ok(entry)
    }

    fn add_owner(&mut self, session: SessionId) {
        if !self.owners.contains(&session) {
            self.owners.push(session);
        }
    }
}

impl Drop for Publication {
    /// If the registration still wants the key at this point, it has lost it.
    fn drop(&mut self) {
        if self.is_wanted() {
            self.tokens.lost.cancel();
        }
        self.tokens.ended.cancel();
    }
}

/// An update whose write is about to be sent. If it is dropped with no known outcome, it asks the
/// registration's task to read the key back.
pub(super) struct PendingUpdate<'a> {
    publication: &'a mut Publication,
    /// The value before the update, and whether that was confirmed.
    earlier: (Bytes, bool),
    needs_check: &'a Notify,
}

impl<'a> PendingUpdate<'a> {
    pub(super) fn new(
        publication: &'a mut Publication,
        value: Bytes,
        needs_check: &'a Notify,
    ) -> Self {
        let earlier =
            (std::mem::replace(&mut publication.value, value), publication.is_value_confirmed);
        publication.is_value_confirmed = false;
        Self { publication, earlier, needs_check }
    }

    /// The write was applied.
    pub(super) fn confirm(self) {
        self.publication.is_value_confirmed = true;
    }

    /// The write was not applied.
    pub(super) fn undo(self) {
        (self.publication.value, self.publication.is_value_confirmed) = self.earlier.clone();
    }
}

impl Drop for PendingUpdate<'_> {
    fn drop(&mut self) {
        if !self.publication.is_value_confirmed {
            self.needs_check.notify_one();
        }
    }
}
