//! One ownership of one partition.

use std::{fmt, sync::Arc};

use rollkeep_api::{FencingToken, Key, Result};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use crate::{Client, Fence, client::Lease};

/// A partition that this process owns. If it is dropped, it is released in the background.
///
/// The process stops owning a partition in one of two ways:
///
/// - The partition is [revoked](Self::revoked), because it should move to another member. Finish
///   the current work, save your progress, and release the partition. The next owner starts only
///   after that.
/// - The partition is [lost](Self::lost), for example because the client was disconnected for too
///   long. Stop at once, as you would after losing a lock.
///
/// A process can be paused right after it has checked that it owns the partition, and go on when
/// another member owns it. So protect your writes. Use [`fence`](Self::fence) for writes to the
/// registry, and [`token`](Self::token) for writes to other systems.
///
/// You may release or drop a partition that was not revoked, for example when its task fails.
/// [`Member::next`](super::Member::next) then returns it again after one second, with a new token.
#[must_use = "the partition is released when it is dropped"]
pub struct Partition {
    client: Client,
    ownership: Arc<Ownership>,
    token: FencingToken,
}

/// What the application's [`Partition`] shares with the member's task.
pub(super) struct Ownership {
    pub(super) number: u32,
    /// The key that is in the store while the ownership lasts.
    pub(super) claim: Key,
    /// A condition that both the member's key and the claim exist.
    pub(super) fence: Fence,
    /// Ends when the partition is released or lost.
    pub(super) lease: Lease,
    pub(super) member_lease: Lease,
    pub(super) revoked: CancellationToken,
    /// The result of the first try to delete the claim.
    pub(super) deleted: SetOnce<Result<()>>,
}

impl Partition {
    pub(super) fn new(client: Client, ownership: Arc<Ownership>, token: FencingToken) -> Self {
        Self { client, ownership, token }
    }

    /// The partition's number, counted from 0.
    pub fn number(&self) -> u32 {
        self.ownership.number
    }

    /// The fencing token: a number that is higher each time that a member gets this partition.
    pub fn token(&self) -> FencingToken {
        self.token
    }

    /// Returns the partition's fence. A transaction that is [fenced](crate::Transaction::fenced)
    /// with it fails once the partition is released or lost. It still succeeds while the partition
    /// is only revoked, so you can save your progress.
    ///
    /// The fence counts as two conditions towards the limit on a transaction's size.
    pub fn fence(&self) -> &Fence {
        &self.ownership.fence
    }

    /// Whether the work on this partition must stop, because it should move to another member or is
    /// already lost.
    pub fn is_revoked(&self) -> bool {
        self.ownership.revoked.is_cancelled() || !self.is_held()
    }

    /// Waits until [`is_revoked`](Self::is_revoked) is true.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, so it can be dropped at any time. If the partition is already
    /// revoked, a new future completes at once.
    pub fn revoked(&self) -> impl Future<Output = ()> + Send + use<> {
        let (revoked, lost) = (self.ownership.revoked.clone(), self.lost());
        async move { revoked.run_until_cancelled(lost).await.unwrap_or(()) }
    }

    /// Whether this process still owns the partition. The call checks the clock, so the answer is
    /// correct even right after the process was paused.
    pub fn is_held(&self) -> bool {
        self.ownership.lease.is_live()
    }

    /// Waits until the partition is lost or released.
    ///
    /// Unless the process is paused, the future completes before another member can get the
    /// partition. There is one exception: if an operator deletes the member's key or evicts its
    /// client, the future completes shortly after that, and another member may already own the
    /// partition.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, so it can be dropped at any time. A loss is permanent, so a future
    /// that is created after the loss completes at once.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        let (client, lease) = (self.client.background_handle(), self.ownership.lease.clone());
        // `Client::await_lapse`, which locks use, wakes up twice a second. That would cost too much
        // with thousands of partitions.
        async move {
            while lease.is_live() {
                client.timeout(lease.remaining(), lease.ended()).await;
            }
        }
    }

    /// Gives the partition up. When the call returns, the store refuses writes with the partition's
    /// fence.
    ///
    /// If the member has already lost its partitions through a disconnect, the call returns `Ok` at
    /// once, without waiting for the store.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the partition is released in the background.
    pub async fn release(self) -> Result<()> {
        let Ownership { claim, lease, member_lease, deleted, .. } = &*self.ownership;
        lease.end();
        let release = async {
            tokio::select! {
                biased;
                result = deleted.wait() => result.clone(),
                () = member_lease.ended() => Ok(()),
            }
        };
        self.client.observe("release", Some(claim), release).await
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.ownership.lease.end();
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("number", &self.number())
            .field("token", &self.token)
            .field("is_revoked", &self.is_revoked())
            .field("is_held", &self.is_held())
            .finish()
    }
}
