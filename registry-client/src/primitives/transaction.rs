//! Several conditions and writes as one atomic step.

use std::{sync::Arc, time::Duration};

use rollkeep_api::{
    Bytes, Commit, Condition, Error, ErrorKind, IntoKey, Key, Outcome, Result, Version, Write,
};
use serde::Serialize;
use tokio::time::Instant;

use crate::{
    Client, Fence,
    input::{self, to_json},
    session::{Attempt, CallKind, SessionManager},
};

/// Writes that are applied together, and only if all the conditions hold.
///
/// The conditions and the [tree rules](ErrorKind::TreeRule) are checked against the state before
/// the transaction. A transaction may write each key only once, and may not write below a key that
/// it deletes or makes ephemeral. An invalid key or value is reported by [`Client::commit`].
///
/// ```
/// # use rollkeep::{Client, Transaction};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
/// # let client = Client::connect("memory:").await?;
/// let version = client.put("/jobs/waiting/7", "build").await?;
/// let start = Transaction::new()
///     .if_version("/jobs/waiting/7", version)
///     .delete("/jobs/waiting/7")
///     .put("/jobs/running/7", "build");
/// client.commit(start).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
#[must_use = "a transaction does nothing until it is given to `Client::commit`"]
pub struct Transaction {
    /// The conditions of `fences` come first, so that a lost lock is reported before any other
    /// failed condition.
    commit: Commit,
    fences: Vec<Fence>,
    /// If set, the only write is a [`Write::PutEphemeral`], and its key gets this time to live
    /// instead of the session as its owner.
    ttl: Option<Duration>,
    error: Option<Error>,
}

/// What became of a transaction that was sent once and was not refused.
pub(super) enum Sent {
    Applied(Version),
    /// No reply came. The caller should read the store to find out what happened.
    Unanswered(Error),
}

impl Transaction {
    /// A transaction with no conditions and no writes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires that the key has a value.
    pub fn if_exists(self, key: impl IntoKey) -> Self {
        self.require(input::key(key).map(Condition::Exists))
    }

    /// Requires that the key has no value.
    pub fn if_absent(self, key: impl IntoKey) -> Self {
        self.require(input::key(key).map(Condition::Absent))
    }

    /// Requires that the key exists and has this version.
    pub fn if_version(self, key: impl IntoKey, version: Version) -> Self {
        self.require(input::key(key).map(|key| Condition::Version(key, version)))
    }

    /// Requires that the key is an ephemeral key of the committing client's session.
    pub fn if_owned(self, key: impl IntoKey) -> Self {
        self.require(input::key(key).map(Condition::Owned))
    }

    /// Requires that a lock, a membership or a partition is still held. The store checks that in
    /// the same atomic step as the writes. If it is not held, the commit fails as
    /// [`Lost`](ErrorKind::Lost).
    pub fn fenced(mut self, fence: &Fence) -> Self {
        for part in fence.parts() {
            self.commit.conditions.insert(self.fences.len(), part.condition().clone());
            self.fences.push(part.clone());
        }
        self
    }

    /// Sets a value. An existing key keeps its owner; a new one is persistent.
    pub fn put(self, key: impl IntoKey, value: impl AsRef<[u8]>) -> Self {
        self.store(Write::Put, key, Ok(value))
    }

    /// Sets a value, as JSON.
    pub fn put_json(self, key: impl IntoKey, value: &(impl Serialize + ?Sized)) -> Self {
        self.store(Write::Put, key, to_json(value))
    }

    /// Sets a value and makes the key an ephemeral key of the committing client's session, even if
    /// another session owned it. Unlike a [registration](Client::register), it is not published
    /// again in a new session.
    pub fn put_ephemeral(self, key: impl IntoKey, value: impl AsRef<[u8]>) -> Self {
        self.store(Write::PutEphemeral, key, Ok(value))
    }

    /// Sets a value that the store removes after `ttl`, as [`Client::put_with_ttl`] does.
    ///
    /// This must be the transaction's only write. It may have any conditions and fences.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use rollkeep::{Client, Transaction};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = Client::connect("memory:").await?;
    /// let (key, hour) = ("/alerts/disk-full", Duration::from_secs(3600));
    /// client.commit(Transaction::new().if_absent(key).put_with_ttl(key, "sent", hour)).await?;
    /// # Ok(()) }
    /// ```
    pub fn put_with_ttl(self, key: impl IntoKey, value: impl AsRef<[u8]>, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self.put_ephemeral(key, value) }
    }

    /// Removes a key, if it exists.
    pub fn delete(self, key: impl IntoKey) -> Self {
        self.write(input::key(key).map(Write::Delete))
    }

    fn store(
        self,
        write: fn(Key, Bytes) -> Write,
        key: impl IntoKey,
        value: Result<impl AsRef<[u8]>>,
    ) -> Self {
        self.write(input::key(key).and_then(|key| {
            let value = input::value(&key, value?.as_ref())?;
            Ok(write(key, value))
        }))
    }

    fn require(mut self, condition: Result<Condition>) -> Self {
        match condition {
            Ok(condition) => self.commit.conditions.push(condition),
            Err(error) => self.error = self.error.or(Some(error)),
        }
        self
    }

    fn write(mut self, write: Result<Write>) -> Self {
        match write {
            Ok(write) => self.commit.writes.push(write),
            Err(error) => self.error = self.error.or(Some(error)),
        }
        self
    }

    /// Adds a condition whose key is valid, and may be reserved.
    pub(crate) fn requiring(self, condition: Condition) -> Self {
        self.require(Ok(condition))
    }

    /// Adds a write whose key and value are valid. The key may be reserved.
    pub(crate) fn writing(self, write: Write) -> Self {
        self.write(Ok(write))
    }

    /// Like [`Self::writing`], for a [`Write::PutEphemeral`] whose key gets a time to live.
    pub(crate) fn writing_with_ttl(self, write: Write, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self.writing(write) }
    }

    pub(crate) fn write_count(&self) -> usize {
        self.commit.writes.len()
    }

    /// The size of its conditions.
    pub(crate) fn size(&self) -> input::Size {
        input::Size::of(&self.commit.conditions)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.error.clone().map_or_else(|| input::check_commit(&self.commit), Err)?;
        self.write_with_ttl().map(drop)
    }

    /// The key, the value and the time to live, if the transaction stores a key with one.
    fn write_with_ttl(&self) -> Result<Option<(&Key, &Bytes, Duration)>> {
        let Some(ttl) = self.ttl else { return Ok(None) };
        let [Write::PutEphemeral(key, value)] = &self.commit.writes[..] else {
            return Err(input::invalid(
                "a transaction that stores a key with a time to live can have no other write",
            ));
        };
        input::check_ttl(ttl).map(|()| Some((key, value, ttl)))
    }

    /// Sends the transaction once, and turns a refusal into an error. The caller must have run
    /// [`Self::check`].
    pub(crate) async fn send(&self, attempt: &Attempt) -> Result<Version> {
        self.check_fences()?;
        let outcome = match self.write_with_ttl()? {
            Some((key, value, ttl)) => {
                attempt.put_with_ttl(key, value, ttl, &self.commit.conditions).await?
            }
            None => attempt.commit(&self.commit).await?,
        };
        let refusal = match outcome {
            Outcome::Committed(version) => return Ok(version),
            Outcome::ConditionFailed(index) => match self.fences.get(index) {
                Some(fence) => Some(fence.refused()),
                None => self.commit.conditions.get(index).map(condition_failed),
            },
            Outcome::TreeRule(index) => {
                self.commit.writes.get(index).map(|write| self.tree_rule_broken(write))
            }
        };
        Err(refusal.unwrap_or_else(|| {
            Error::new(
                ErrorKind::Store,
                format!("the back end answered {outcome:?}, with an invalid index"),
            )
        }))
    }

    /// Like [`Self::send`], for a caller that resolves an unknown outcome by reading the store.
    ///
    /// An unknown outcome that a test has asked for through `rollkeep::testing` stays an error.
    /// The test wants the application to see it, so the caller must not resolve it.
    pub(super) async fn send_resolvable(&self, attempt: &Attempt) -> Result<Sent> {
        match self.send(attempt).await {
            Err(error)
                if error.kind() == ErrorKind::OutcomeUnknown
                    && !rollkeep_memory::ConnectionFaults::has_caused(&error) =>
            {
                Ok(Sent::Unanswered(error))
            }
            result => result.map(Sent::Applied),
        }
    }

    fn tree_rule_broken(&self, write: &Write) -> Error {
        let message = match write {
            Write::Put(..) => "nothing can be put below an ephemeral key",
            Write::PutEphemeral(..) if self.ttl.is_some() => {
                "a key with a time to live can have no descendants and no ephemeral key above it"
            }
            Write::PutEphemeral(..) => {
                "an ephemeral key can have no descendants and no ephemeral key above it"
            }
            Write::Delete(_) => "the key has descendants; delete them first, or the whole tree",
        };
        Error::new(ErrorKind::TreeRule, message).with_key(write.key().clone())
    }

    fn check_fences(&self) -> Result<()> {
        self.fences.iter().try_for_each(Fence::check)
    }

    async fn run_in_task(self, manager: &Arc<SessionManager>) -> Result<Version> {
        let shared = manager.clone();
        manager.in_task(CallKind::Write, async move { self.run(&shared).await }).await
    }

    /// Sends the transaction. If the reply is lost, it sends it again only when the store shows
    /// that it was not applied.
    async fn run(&self, manager: &SessionManager) -> Result<Version> {
        self.check()?;
        self.check_fences()?;
        let deadline = manager.deadline();
        loop {
            let send = |attempt: Attempt| async move {
                let floor = attempt.link.floor();
                Ok((self.send_resolvable(&attempt).await?, floor, attempt.link.session_id()))
            };
            let (unknown, floor, session) = match manager.retry_until(deadline, send).await? {
                (Sent::Applied(version), ..) => return Ok(version),
                (Sent::Unanswered(error), floor, session) => (error, floor, session),
            };
            let read_back = |attempt: Attempt| async move {
                attempt.block_late_requests().await?;
                // In another session the store may have been restored from a backup, so versions
                // prove nothing.
                Ok(attempt.link.session_id() == session
                    && self.was_not_applied(&attempt, floor).await?)
            };
            if !matches!(manager.retry_until(deadline, read_back).await, Ok(true)) {
                return Err(unknown);
            }
        }
    }

    /// Whether the store proves that the transaction was not applied: one of the keys that it
    /// writes still has a version from before it was sent. Finding its value proves nothing, as
    /// another client may have written the same.
    async fn was_not_applied(&self, attempt: &Attempt, floor: Version) -> Result<bool> {
        for write in &self.commit.writes {
            let Some(entry) = attempt.get(write.key()).await? else { continue };
            let as_read = Condition::Version(entry.key, entry.version);
            if entry.version <= floor || self.commit.conditions.contains(&as_read) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Client {
    /// Applies a transaction, and returns the version of the keys that it put.
    ///
    /// Fails as [`ConditionFailed`](ErrorKind::ConditionFailed) or [`Lost`](ErrorKind::Lost) for
    /// the first condition that does not hold. Like every write it fails as
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) when the answer was lost and the store cannot
    /// prove what happened; after any other error, nothing was or will be applied.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the transaction is applied wholly or not at all. It is never applied
    /// after a later write of this client.
    pub async fn commit(&self, transaction: Transaction) -> Result<Version> {
        self.commit_as("commit", transaction).await
    }

    /// Commits a transaction, and resolves an unknown outcome by checking the conditions of
    /// `receipt`. They must hold exactly when this transaction was applied, so nobody else may be
    /// able to make them true.
    pub(crate) async fn commit_with_receipt(
        &self,
        operation: &'static str,
        transaction: Transaction,
        receipt: Transaction,
    ) -> Result<()> {
        let deadline = self.manager.deadline();
        loop {
            let unknown = match self.commit_as(operation, transaction.clone()).await {
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown => error,
                result => return result.map(drop),
            };
            match receipt.clone().run_in_task(&self.manager).await {
                Ok(_) => return Ok(()),
                Err(error)
                    if error.kind() == ErrorKind::ConditionFailed && Instant::now() < deadline => {}
                Err(_) => return Err(unknown),
            }
        }
    }

    pub(crate) async fn commit_as(
        &self,
        operation: &'static str,
        transaction: Transaction,
    ) -> Result<Version> {
        let key = match &transaction.commit.writes[..] {
            [write] if transaction.error.is_none() => Some(write.key().clone()),
            _ => None,
        };
        self.manager.observe(operation, key.as_ref(), transaction.run_in_task(&self.manager)).await
    }
}

fn condition_failed(condition: &Condition) -> Error {
    let message = match condition {
        Condition::Exists(_) => "the key does not exist".to_owned(),
        Condition::Absent(_) => "the key already exists".to_owned(),
        Condition::Version(_, version) => format!("the key does not have version {version}"),
        Condition::Owned(_) => "the key does not belong to this session".to_owned(),
    };
    Error::new(ErrorKind::ConditionFailed, message).with_key(condition.key().clone())
}
