//! Makes a write depend on still holding a lock or a membership.

use std::{fmt, str::FromStr};

use rollkeep_api::{Condition, Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use crate::{input, session::Lease};

/// The prefix in the text of a fence that holds only for the session that owns its key.
const SESSION_BOUND: &str = "session:";

/// Makes a [`Transaction`](crate::Transaction::fenced) depend on a lock or a membership.
///
/// The store checks the fence in the same atomic step as the writes. So a holder that has lost its
/// lock cannot write, even after a pause or with a wrong clock. A fence does not keep its lock
/// held. It can be handed to another process in the same namespace as opaque text, through
/// `Display` and `FromStr`. The exception is the fence of a member [without
/// failover](crate::group::Group::without_failover): it holds only in its own session, so its text
/// does not parse.
///
/// ```
/// # use rollkeep::{ErrorKind, Fence, Transaction};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
/// # let client = rollkeep::Client::connect("memory:").await?;
/// let guard = client.lock("/locks/report").acquire().await?;
/// let handed_over: Fence = guard.fence().to_string().parse()?;
/// guard.release().await?;
/// let late = client.commit(Transaction::new().fenced(&handed_over).put("/report", "done")).await;
/// assert_eq!(late.unwrap_err().kind(), ErrorKind::Lost);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Fence {
    condition: Condition,
    holder: Holder,
}

/// What this process knows of the fence's holder, without asking the store.
#[derive(Debug, Clone)]
pub(crate) enum Holder {
    /// Nothing, as for a fence that was handed over.
    Unknown,
    /// A lock, which is held while the lease lasts.
    Lock(Lease),
    /// A member of a group. The token is cancelled when its registration is lost.
    Member(CancellationToken),
}

impl Fence {
    pub(crate) fn new(condition: Condition, holder: Holder) -> Self {
        Self { condition, holder }
    }

    pub(crate) fn condition(&self) -> &Condition {
        &self.condition
    }

    pub(crate) fn check(&self) -> Result<()> {
        let may_hold = match &self.holder {
            Holder::Unknown => true,
            Holder::Lock(lease) => lease.is_live(),
            Holder::Member(lost) => !lost.is_cancelled(),
        };
        if may_hold { Ok(()) } else { Err(self.refused()) }
    }

    /// Returns the error for a write that the fence stopped, and marks the lock as lost.
    pub(crate) fn refused(&self) -> Error {
        if let Holder::Lock(lease) = &self.holder {
            lease.end();
        }
        let key = self.condition.key();
        Error::new(
            ErrorKind::Lost,
            format!("the write is fenced by {key}, which is no longer held"),
        )
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if matches!(self.condition, Condition::Owned(_)) { SESSION_BOUND } else { "" };
        write!(f, "{mark}{}", self.condition.key())
    }
}

impl FromStr for Fence {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.starts_with(SESSION_BOUND) {
            let message = "this fence holds only in its own session, and cannot be handed over";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(Self::new(Condition::Exists(input::key(text)?), Holder::Unknown))
    }
}
