//! Resolves a write to a registered key that got no reply.

use std::sync::OnceLock;

use rollkeep_api::{Bytes, Error, ErrorKind, Key, Result, SessionId, Version};

use crate::{Transaction, primitives::transaction::Sent, session::Attempt};

/// If a try got no reply: the link's version floor and the session at the time of the first such
/// try. Only this client writes the key as its owner, so reading the key usually shows whether the
/// write was applied.
#[derive(Default)]
pub(super) struct UnconfirmedWrite(OnceLock<(Version, SessionId)>);

impl UnconfirmedWrite {
    pub(super) fn exists(&self) -> bool {
        self.0.get().is_some()
    }

    /// Sends `write`. After an unanswered try it reads the key first. It succeeds without sending
    /// if the key already has `value`, and fails if the try may have been applied and since undone
    /// by someone else.
    pub(super) async fn send(
        &self,
        write: &Transaction,
        key: &Key,
        value: &Bytes,
        attempt: &Attempt,
    ) -> Result<()> {
        let (mut write, session) = (write.clone(), attempt.link.session_id());
        let mut was_read_as_own = false;
        if let Some(&(floor, first_session)) = self.0.get() {
            attempt.block_late_requests().await?;
            write = match attempt.get(key).await? {
                Some(entry) if entry.owner == Some(session) && entry.value == value => {
                    return Ok(());
                }
                Some(entry)
                    if entry.version <= floor
                        || [session, first_session].map(Some).contains(&entry.owner) =>
                {
                    was_read_as_own = entry.owner == Some(session);
                    write.if_version(key, entry.version)
                }
                // If an ended session had applied the write, its other keys would still exist and
                // others may have acted on them. So it is repeated only in the same session, or if
                // it writes no other key.
                None if session == first_session || write.write_count() == 1 => {
                    write.if_absent(key)
                }
                _ => {
                    return Err(Error::new(
                        ErrorKind::ConditionFailed,
                        "another session has taken or removed the key meanwhile",
                    ));
                }
            };
        }
        let floor = attempt.link.floor();
        let note_unconfirmed = || _ = self.0.set((floor, session));
        match write.send_resolvable(attempt).await {
            Ok(Sent::Applied(_)) => Ok(()),
            // The caller retries, and the next try reads the key first.
            Ok(Sent::Unanswered(error)) => {
                note_unconfirmed();
                Err(error.unknown_as_unavailable())
            }
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
                note_unconfirmed();
                Err(error)
            }
            // Another client's put keeps the owner, so only a new read can say if the key is lost.
            Err(error) if error.kind() == ErrorKind::ConditionFailed && was_read_as_own => {
                let message = "the key was written by another client meanwhile";
                Err(Error::new(ErrorKind::Unavailable, message))
            }
            Err(error) => Err(error),
        }
    }

    /// Turns an error into `OutcomeUnknown` if an earlier try got no reply.
    pub(super) fn report_if_unconfirmed(&self, result: Result<()>) -> Result<()> {
        result.map_err(|error| {
            if self.exists() && error.kind() != ErrorKind::Lost {
                Error::new(ErrorKind::OutcomeUnknown, "the write may have been applied")
                    .with_source(error)
            } else {
                error
            }
        })
    }
}
