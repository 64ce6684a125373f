//! The application's handle on its membership.

use std::{fmt, sync::Arc};

use rollkeep_api::Result;
use tokio::sync::SetOnce;

use super::{
    handle::Partitions,
    membership::{self, Status},
    partition::Partition,
};

/// A member of a group that shares partitions. Dropping it [leaves](Self::leave) in the background.
///
/// If the client loses its connection for too long or is evicted, the member loses its partitions.
/// It then joins again by itself, and gains partitions anew.
#[must_use = "the member leaves when it is dropped"]
pub struct Member {
    group: Partitions,
    status: Arc<Status>,
}

impl Partitions {
    /// Joins the group. The member then gets its partitions from [`Member::next`].
    ///
    /// Fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if the group has members with
    /// another count of partitions.
    ///
    /// # Cancel safety
    ///
    /// A call that is dropped or fails leaves the group again. A call that is kept without being
    /// polled stays a member, and nobody works on its partitions.
    pub async fn join(&self) -> Result<Member> {
        let join = async {
            self.client.check_writable()?;
            let member = Member { group: self.clone(), status: Arc::default() };
            self.client.spawn(membership::run(self.background_handle(), member.status.clone()));
            member.await_result(&member.status.joined).await.map(|()| member)
        };
        self.client.observe("join", Some(self.key()), join).await
    }
}

impl Member {
    /// Waits, through lost connections, until this member gains a partition.
    ///
    /// Keep calling it for as long as the member lives. A partition that waits for this call
    /// belongs to this member, so no other member works on it.
    ///
    /// An error is final. It means that the client has ended, or that members with another count
    /// of partitions took the group over while this one was disconnected.
    ///
    /// # Cancel safety
    ///
    /// A dropped call loses no partition, so it is safe to use in `select!`.
    pub async fn next(&mut self) -> Result<Partition> {
        let client = &self.group.client;
        let failure = tokio::select! {
            biased;
            reason = client.closed() => reason,
            (ownership, token) = self.status.offers.take() => {
                return Ok(Partition::new(client.clone(), ownership, token));
            }
            refusal = self.status.refused.wait() => refusal.clone(),
        };
        client.context("partitions", Some(self.group.key()), Err(failure))
    }

    /// Revokes all this member's partitions, waits until the application has released them, and
    /// leaves the group.
    ///
    /// Each partition moves on as soon as it is released. A partition that is not released is lost
    /// after the [handover timeout](Partitions::with_handover_timeout). So a task that holds
    /// partitions itself should release them before it awaits this call.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the member leaves in the background.
    pub async fn leave(self) -> Result<()> {
        self.status.leaving.cancel();
        let left = self.await_result(&self.status.left);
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
        self.status.leaving.cancel();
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
