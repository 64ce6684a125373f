//! What becomes of a write to a registration's key that goes unanswered.

use std::sync::OnceLock;

use rollkeep_api::{Bytes, Error, ErrorKind, Key, Result, SessionId, Version};

use crate::{
    Transaction,
    session::{Attempt, unknown_is_unavailable},
};

/// The floor and the session of the first try that went unanswered, if one has. Only this client
/// writes the key as its owner, so reading it back mostly tells what happened.
#[derive(Default)]
pub(super) struct UnconfirmedWrite(OnceLock<(Version, SessionId)>);

impl UnconfirmedWrite {
    pub(super) fn exists(&self) -> bool {
        self.0.get().is_some()
    }

    /// Sends `write`, unless an unanswered try has left `value` in the key or may have been undone.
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
                // What was committed beside the key would have outlived it, and been acted on.
                None if session == first_session || write.write_count() == 1 => {
                    write.if_absent(key)
                }
                _ => {
                    return Err(Error::new(
                        ErrorKind::ConditionFailed,
                        "the key has changed hands since",
                    ));
                }
            };
        }
        let floor = attempt.link.floor();
        write.send(attempt).await.map(drop).map_err(|error| match error.kind() {
            ErrorKind::OutcomeUnknown => {
                let _ = self.0.set((floor, session));
                unknown_is_unavailable(error)
            }
            // Another client's put keeps the owner, so only a new read can say if the key is lost.
            ErrorKind::ConditionFailed if was_read_as_own => Error::new(
                ErrorKind::Unavailable,
                "the key was written by another client meanwhile",
            ),
            _ => error,
        })
    }

    /// After an unanswered try, a failure is no longer a definite one.
    pub(super) fn conclude(&self, result: Result<()>) -> Result<()> {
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
