//! Faults for an application's own tests, on the `memory:` back end.
//!
//! ```
//! use rollkeep::{Client, ErrorKind, Transaction, testing::Faults};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
//! let client = Client::connect("memory:").await?;
//! let guard = client.lock("/locks/report").acquire().await?;
//!
//! Faults::new(&client)?.revoke_lock("/locks/report")?;
//!
//! let late = client.commit(Transaction::new().fenced(guard.fence()).put("/report", "")).await;
//! assert_eq!(late.unwrap_err().kind(), ErrorKind::Lost);
//! # Ok(()) }
//! ```
//!
//! The client notices a fault as it would on a real store, which can take up to a session timeout.
//! With tokio's paused time, as in `#[tokio::test(start_paused = true)]`, that takes no real time.

use rollkeep_api::{Error, ErrorKind, IntoKey, Key, Namespace, Result};

use crate::{Client, input};

/// Causes faults for one [`Client`] and its clones. Other clients of the store are not affected.
///
/// Each method takes effect before it returns, and also works while the client is cut off. The
/// handle does not keep the client open, and dropping it undoes nothing.
#[derive(Debug, Clone)]
pub struct Faults {
    store: rollkeep_memory::ConnectionFaults,
    namespace: Namespace,
}

/// What really happens to a write whose outcome is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ActualOutcome {
    /// The store applies it, if its conditions hold, and the reply is lost.
    Applied,
    /// It never reaches the store.
    NotApplied,
}

impl Faults {
    /// Returns the handle for this client. Fails as [`Unsupported`](ErrorKind::Unsupported) unless
    /// the client is connected to `memory:`.
    pub fn new(client: &Client) -> Result<Self> {
        let (settings, backend) = (client.config().settings(), client.config().plugin().name());
        let store = rollkeep_memory::ConnectionFaults::new(settings)?.ok_or_else(|| {
            let message = format!(
                "rollkeep::testing needs a client of the built-in back end memory:, and this \
                 client uses {backend}"
            );
            Error::new(ErrorKind::Unsupported, message)
        })?;
        Ok(Self { store, namespace: settings.namespace()? })
    }

    /// Cuts the client off from the store until you call
    /// [`restore_connection`](Self::restore_connection).
    ///
    /// Its mirrors become stale, and its calls fail as [`Unavailable`](ErrorKind::Unavailable)
    /// after `request-timeout`. If it stays cut off, it loses its locks. The store expires its
    /// session one `session-timeout` after its last heartbeat.
    pub fn cut_off(&self) {
        self.store.cut_off();
    }

    /// Undoes [`cut_off`](Self::cut_off). The client reconnects by itself.
    pub fn restore_connection(&self) {
        self.store.restore();
    }

    /// Expires the client's session now, as if its process had been frozen for too long.
    ///
    /// Its locks and ephemeral keys are removed at once. The client notices at its next call or
    /// heartbeat. It then opens a new session, and publishes its registrations again.
    pub fn expire_session(&self) {
        self.store.expire_session();
    }

    /// Takes a lock from the client, as an operator's `rollkeep unlock --force` does. The client
    /// keeps its session.
    ///
    /// This removes the client's tickets for the lock with this key, and for all locks below it. So
    /// it also takes a leadership, a semaphore's permits and a job's [`Run`](crate::once::Run).
    /// Fails as [`ConditionFailed`](ErrorKind::ConditionFailed) if the client has no such ticket.
    pub fn revoke_lock(&self, key: impl IntoKey) -> Result<()> {
        let key = input::key(key)?;
        if self.store.remove_tickets(&self.namespace.enter(&key)) == 0 {
            let message = "the client holds no lock at or below this key";
            return Err(Error::new(ErrorKind::ConditionFailed, message).with_key(key));
        }
        Ok(())
    }

    /// Makes the client's next write fail at once as [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    ///
    /// Taking and releasing a lock do not count as writes. Each call affects one more write. A call
    /// that finds out by itself what happened, such as [`Run::complete`](crate::once::Run::complete),
    /// still does that, and so does not fail.
    pub fn make_next_write_unknown(&self, outcome: ActualOutcome) {
        self.make_write_unknown(&Key::root(), outcome);
    }

    /// Like [`make_next_write_unknown`](Self::make_next_write_unknown), for the next write that
    /// changes this key or a key below it.
    pub fn make_next_write_unknown_at(
        &self,
        key: impl IntoKey,
        outcome: ActualOutcome,
    ) -> Result<()> {
        input::path(key).map(|key| self.make_write_unknown(&key, outcome))
    }

    fn make_write_unknown(&self, under: &Key, outcome: ActualOutcome) {
        self.store
            .leave_write_unanswered(self.namespace.enter(under), outcome == ActualOutcome::Applied);
    }
}
