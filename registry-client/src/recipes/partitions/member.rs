//! The application's handle on its membership.

use std::{fmt, sync::Arc};

use rollkeep_api::Result;
use tokio::sync::SetOnce;

use super::{
    handle::Partitions,
    membership::{self, SharedState},
    partition::Partition,
};

/// This process as a member of a group that shares partitions. [`Partitions::join`] creates it.
///
/// If the client is disconnected for too long or is [evicted](crate::Client::evict), the member
/// loses its partitions. It then joins again by itself, and [`next`](Self::next) returns the
/// partitions that it gets from then on.
///
/// If the member is dropped, it [leaves](Self::leave) in the background.
#[must_use = "the member leaves when it is dropped"]
pub struct Member {
    group: Partitions,
    shared: Arc<SharedState>,
}

impl Partitions {
    /// Joins the group. Call [`Member::next`] on the result to get this member's partitions.
    ///
    /// Fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if the group's current members use
    /// a different number of partitions.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the process leaves the group again. If you keep the future
    /// and stop polling it, the process stays a member, and nobody works on its partitions.
    pub async fn join(&self) -> Result<Member> {
        let join = async {
            self.client.check_writable()?;
            let member = Member { group: self.clone(), shared: Arc::default() };
            self.client.spawn(membership::run(self.background_handle(), member.shared.clone()));
            member.await_result(&member.shared.joined).await.map(|()| member)
        };
        self.client.observe("join", Some(self.key()), join).await
    }
}

impl Member {
    /// Waits until this member gets another partition, and returns it. The call keeps waiting while
    /// the client is disconnected.
    ///
    /// Call it in a loop for as long as you keep the member. A partition belongs to this member
    /// even before `next` has returned it, so no other member works on it meanwhile.
    ///
    /// After an error, the member gets no more partitions. Either the client has ended, or the
    /// member could not join again after a disconnect, because the group now has members that use a
    /// different number of partitions.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, no partition is missed. So it is safe to use in `select!`.
    pub async fn next(&mut self) -> Result<Partition> {
        let client = &self.group.client;
        let failure = tokio::select! {
            biased;
            reason = client.closed() => reason,
            (ownership, token) = self.shared.offers.take() => {
                return Ok(Partition::new(client.clone(), ownership, token));
            }
            refusal = self.shared.refused.wait() => refusal.clone(),
        };
        client.context("partitions", Some(self.group.key()), Err(failure))
    }

    /// Revokes all this member's partitions, waits until the application has released them, and
    /// leaves the group.
    ///
    /// Each partition goes to its next owner as soon as it is released. The call waits for a
    /// partition that is not released until the [handover
    /// timeout](Partitions::with_handover_timeout) is over. So if the calling task holds partitions
    /// itself, it should release them first.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the member leaves in the background.
    pub async fn leave(self) -> Result<()> {
        self.shared.leaving.cancel();
        let left = self.await_result(&self.shared.left);
        self.group.client.observe("leave", Some(self.group.key()), left).await
    }

    /// Waits for the member's task to set a result. That task ends with the client.
    async fn await_result(&self, result: &SetOnce<Result<()>>) -> Result<()> {
        tokio::select! {
            biased;
            result = result.wait() => result.clone(),
            reason = self.group.client.closed() => Err(reason),
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.shared.leaving.cancel();
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("key", self.group.key())
            .field("count", &self.group.count)
            .finish_non_exhaustive()
    }
}
