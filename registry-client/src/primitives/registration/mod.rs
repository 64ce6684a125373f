//! Ephemeral keys that are kept published.

mod publication;
mod registered_keys;
mod unconfirmed;

use std::{fmt, sync::Arc};

use rollkeep_api::{Bytes, Error, ErrorKind, IntoKey, Key, Result};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use self::{
    publication::{EndTokens, PendingUpdate, Publication},
    registered_keys::{RegisteredKey, RegisteredKeys},
    unconfirmed::UnconfirmedWrite,
};
use crate::{
    Client, Fence, Transaction,
    input::{self, to_json},
    session::{Attempt, CallKind, SessionManager},
};

/// An ephemeral key that the client stores again in each new session. Dropping the registration
/// removes the key.
///
/// The registration is permanently lost when the client sees that another session has taken the
/// key, or that someone has deleted it. After that it never writes the key again. So an old process
/// cannot overwrite or delete the key of the process that replaced it. If the session expires
/// before the client has seen a delete, the client cannot tell the delete from the expiry, and
/// publishes the key again.
#[must_use = "the key is withdrawn when the registration is dropped"]
pub struct Registration {
    client: Client,
    registered: Arc<RegisteredKey>,
    tokens: EndTokens,
}

impl Client {
    /// Publishes an ephemeral key. If another session owns the key, this takes it over. So a
    /// process that was restarted need not wait for its old session to expire.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// let me = client.register("/workers/10.0.0.7:1234", "idle").await?;
    /// me.update("busy").await?;
    /// me.withdraw().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, a key that it may have published is withdrawn.
    pub async fn register(
        &self,
        key: impl IntoKey,
        value: impl AsRef<[u8]>,
    ) -> Result<Registration> {
        let key = self.context("register", None, input::key(key))?;
        let value = input::value(&key, value.as_ref());
        self.register_with(key, value, Transaction::new(), None).await
    }

    /// Like [`register`](Self::register), with the value as JSON.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, a key that it may have published is withdrawn.
    pub async fn register_json(
        &self,
        key: impl IntoKey,
        value: &(impl Serialize + ?Sized),
    ) -> Result<Registration> {
        self.register(key, self.context("register", None, to_json(value))?).await
    }

    /// Registers a key, and commits `first` in the same transaction. The key is published again in
    /// later sessions only while `fence` holds.
    pub(crate) async fn register_with(
        &self,
        key: Key,
        value: Result<Bytes>,
        first: Transaction,
        fence: Option<Fence>,
    ) -> Result<Registration> {
        self.context("register", Some(&key), self.check_writable())?;
        let (client, registered) =
            (self.clone(), self.reconcilers.get::<RegisteredKeys>().entry(&key));
        let (sender, receiver) = tokio::sync::oneshot::channel();
        // This runs in a task. If the caller is gone by the end, the task drops the registration,
        // which withdraws the key.
        self.manager.spawn(async move {
            let ended = client.manager.closing.child_token();
            let tokens = EndTokens { ended, lost: CancellationToken::new() };
            let registration = Registration { client, registered, tokens };
            let result = async { registration.publish(value?, first, fence).await }.await;
            let manager = &registration.client.manager;
            manager.spawn(
                registration
                    .registered
                    .clone()
                    .maintain(manager.clone(), registration.tokens.ended.clone()),
            );
            let _ = sender.send(result.map(|()| registration));
        });
        let published = async {
            match receiver.await {
                Ok(result) => result,
                Err(_) => Err(self.manager.await_closed().await),
            }
        };
        self.manager.observe("register", Some(&key), published).await
    }
}

impl Registration {
    /// The key.
    pub fn key(&self) -> &Key {
        &self.registered.key
    }

    /// Sets the value, which is also the one that a new session publishes.
    ///
    /// Fails as [`Lost`](ErrorKind::Lost), changing nothing, if the key is no longer this
    /// registration's.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or its outcome is unknown, the client reads the key back, and a new
    /// session publishes the value that it found. If the session ends before that read, a new
    /// session publishes `value`.
    pub async fn update(&self, value: impl AsRef<[u8]>) -> Result<()> {
        let value = input::value(self.key(), value.as_ref());
        let manager = &self.client.manager;
        let (shared, registered, ended) =
            (manager.clone(), self.registered.clone(), self.tokens.ended.clone());
        let update = async move { update(&shared, &registered, &ended, value?).await };
        manager.observe("update", Some(self.key()), manager.in_task(CallKind::Write, update)).await
    }

    /// Like [`update`](Self::update), with the value as JSON.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the value may or may not be set. [`update`](Self::update) says which
    /// value a new session then publishes.
    pub async fn update_json(&self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.update(self.client.context("update", Some(self.key()), to_json(value))?).await
    }

    /// Removes the key, if it is still this registration's.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the key is withdrawn in the background.
    pub async fn withdraw(self) -> Result<()> {
        self.end().await
    }

    pub(crate) async fn end(&self) -> Result<()> {
        self.tokens.ended.cancel();
        let manager = &self.client.manager;
        let registered = self.registered.clone();
        let reconcile = move |attempt| registered.clone().reconcile(attempt);
        let withdraw = async {
            match manager.retry_in_task(CallKind::Write, reconcile).await {
                Err(error) if error.kind() == ErrorKind::Closed => Ok(()),
                result => result,
            }
        };
        manager.observe("withdraw", Some(self.key()), withdraw).await
    }

    /// Whether the key is published, as far as the client knows. It is false if the registration is
    /// lost or the client is disconnected.
    pub fn is_held(&self) -> bool {
        !self.tokens.ended.is_cancelled() && self.client.state().is_live()
    }

    /// Completes once the registration is permanently lost, or the client has ended. It does not
    /// complete when a session expires, because the client then publishes the key again.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, and a loss is final. So a new future also reports an earlier loss.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        self.tokens.ended.clone().cancelled_owned()
    }

    /// A token that is cancelled if the key is taken over or deleted, but not if it is withdrawn.
    pub(crate) fn loss(&self) -> CancellationToken {
        self.tokens.lost.clone()
    }

    async fn publish(&self, value: Bytes, first: Transaction, fence: Option<Fence>) -> Result<()> {
        let publish = &first.put_ephemeral(self.key(), &value);
        publish.check()?;
        let (value, fence, unconfirmed) = (&value, &fence, &UnconfirmedWrite::default());
        let send = |attempt: Attempt| async move {
            let mut publication = self.registered.publication.lock().await;
            let result = unconfirmed.send(publish, self.key(), value, &attempt).await;
            if result.is_ok() || unconfirmed.exists() {
                // A try without a reply may have stored the key, so it is noted as one to withdraw.
                let tokens = if result.is_ok() { self.tokens.clone() } else { EndTokens::ended() };
                let session = attempt.link.session_id();
                let earlier = publication.take();
                *publication =
                    Some(Publication::new(value.clone(), session, fence.clone(), tokens, earlier));
            }
            result
        };
        unconfirmed.report_if_unconfirmed(self.client.manager.retry(send).await)
    }
}

async fn update(
    manager: &SessionManager,
    registered: &RegisteredKey,
    ended: &CancellationToken,
    value: Bytes,
) -> Result<()> {
    let lost = || Error::new(ErrorKind::Lost, "the key was taken over or deleted");
    let write = &Transaction::new().if_owned(&registered.key).put(&registered.key, &value);
    let (value, unconfirmed) = (&value, &UnconfirmedWrite::default());
    let send = |attempt: Attempt| async move {
        let mut current = registered.publication.lock().await;
        let publication = current.as_mut().filter(|_| !ended.is_cancelled()).ok_or_else(lost)?;
        let update = PendingUpdate::new(publication, value.clone(), &registered.needs_check);
        let result = unconfirmed.send(write, &registered.key, value, &attempt).await;
        match &result {
            Ok(()) => update.confirm(),
            Err(_) if !unconfirmed.exists() => update.undo(),
            Err(_) => drop(update),
        }
        match result {
            Err(error) if error.kind() == ErrorKind::ConditionFailed => {
                *current = None;
                Err(lost())
            }
            result => result,
        }
    };
    unconfirmed.report_if_unconfirmed(manager.retry(send).await)
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.tokens.ended.cancel();
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration")
            .field("key", self.key())
            .field("is_held", &self.is_held())
            .finish()
    }
}
