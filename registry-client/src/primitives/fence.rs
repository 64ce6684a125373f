//! Makes a write depend on still holding a lock, a membership or a partition.

use std::{fmt, str::FromStr};

use rollkeep_api::{Condition, Error, ErrorKind, Key, Result};
use tokio_util::sync::CancellationToken;

use crate::{input, session::Lease};

/// The prefix in the text of a fence that holds only for the session that owns its key.
const SESSION_BOUND: &str = "session:";
/// The prefix in the text of a fence with two keys. An extra `/` separates them, which is
/// unambiguous because no key contains `//`. The text of a fence with one key starts with `/`.
const TWO_KEYS: &str = "both:";

/// Makes a [`Transaction`](crate::Transaction::fenced) depend on a lock, a membership or a
/// partition.
///
/// The store checks the fence in the same atomic step as the writes. So a holder that has lost its
/// lock cannot write, even after a pause or with a wrong clock. A fence does not keep its lock
/// held. To pass it to another process in the same namespace, convert it to text with `Display`,
/// and parse that with `FromStr`. Do not rely on what the text looks like. The exception is the
/// fence of a member [without failover](crate::group::Group::without_failover): it holds only in
/// its own session, so its text does not parse.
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
    /// Another fence that must hold too, such as that of the member that owns a partition.
    outer: Option<Box<Fence>>,
}

/// What this process knows of the fence's holder, without asking the store.
#[derive(Debug, Clone)]
pub(crate) enum Holder {
    /// Nothing, as for a fence that was handed over.
    Unknown,
    /// A lock or a partition, which is held while the lease lasts.
    Lock(Lease),
    /// A member of a group. The token is cancelled when its registration is lost.
    Member(CancellationToken),
}

impl Fence {
    pub(crate) fn new(condition: Condition, holder: Holder) -> Self {
        Self { condition, holder, outer: None }
    }

    /// A fence that holds while both this one holds and `key` exists. This one must have a single
    /// condition, that a key exists.
    pub(crate) fn and_exists(&self, key: Key, holder: Holder) -> Self {
        Self { condition: Condition::Exists(key), holder, outer: Some(Box::new(self.clone())) }
    }

    /// One fence for each condition that a transaction must check. [`Self::condition`],
    /// [`Self::check`] and [`Self::refused`] are each about one such part.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Self> {
        self.outer.as_deref().into_iter().chain([self])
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
        if let Some(outer) = &self.outer {
            return write!(f, "{TWO_KEYS}{}/{}", outer.condition.key(), self.condition.key());
        }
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
        let exists =
            |key| input::key(key).map(|it| Self::new(Condition::Exists(it), Holder::Unknown));
        let Some(keys) = text.strip_prefix(TWO_KEYS) else { return exists(text) };
        let (outer, inner) = keys
            .split_once("//")
            .ok_or_else(|| input::invalid("the fence's text is incomplete"))?;
        Ok(exists(outer)?.and_exists(input::key(inner)?, Holder::Unknown))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Processes of different releases hand these texts to each other, so they never change.
    #[test]
    fn a_fence_is_read_from_its_text() {
        let texts = [
            ("/locks/both:/a", vec!["/locks/both:/a"]),
            ("both:/g/members/a b//g/owned/a b/7-1", vec!["/g/members/a b", "/g/owned/a b/7-1"]),
        ];
        for (text, keys) in texts {
            let fence: Fence = text.parse().unwrap();
            let conditions = fence.parts().map(|part| part.condition().clone());
            let expected = keys.iter().map(|key| Condition::Exists(Key::parse(key).unwrap()));
            assert!(conditions.eq(expected), "{fence:?}");
            assert_eq!(fence.to_string(), text);
        }
    }

    #[test]
    fn a_text_that_lacks_its_second_key_is_refused() {
        for text in ["both:", "both:/a", "both:/a//", "both://b"] {
            assert_eq!(text.parse::<Fence>().unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
