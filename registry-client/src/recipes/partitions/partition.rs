//! One ownership of one partition.

use std::{fmt, sync::Arc};

use rollkeep_api::{FencingToken, Key, Result};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use crate::{Client, Fence, client::Lease};

/// A partition that this process owns. Dropping it releases the partition in the background.
///
/// An ownership ends in one of two ways:
///
/// - On a planned move, the partition is [revoked](Self::revoked). Finish the current work, write a
///   last checkpoint, and release it. The next owner starts only after that.
/// - If the client is cut off for too long, the partition is [lost](Self::lost), as a lock is.
///
/// A process can be paused between a check and its next step, so protect the work's effects: with
/// [`fence`](Self::fence) in the registry, and with [`token`](Self::token) in other systems.
///
/// If a partition is released although it was not revoked, as when its task fails,
/// [`Member::next`](super::Member::next) returns it again after a second, with a new token.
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
    /// Requires both the member's key and the claim.
    pub(super) fence: Fence,
    /// Ends when the partition is released or lost.
    pub(super) lease: Lease,
    pub(super) member_lease: Lease,
    pub(super) revoked: CancellationToken,
    /// The result of the first attempt to delete the claim.
    pub(super) deleted: SetOnce<Result<()>>,
}

impl Partition {
    pub(super) fn new(client: Client, ownership: Arc<Ownership>, token: FencingToken) -> Self {
        Self { client, ownership, token }
    }

    /// Which partition this is, counted from 0.
    pub fn number(&self) -> u32 {
        self.ownership.number
    }

    /// The fencing token: a number that is higher than that of every earlier ownership of this
    /// partition.
    pub fn token(&self) -> FencingToken {
        self.token
    }

    /// A fence that makes a [`Transaction`](crate::Transaction::fenced) fail once this partition is
    /// released or lost. It still holds while the partition is only revoked.
    ///
    /// It counts as two conditions towards the limit on a transaction's size.
    pub fn fence(&self) -> &Fence {
        &self.ownership.fence
    }

    /// Whether the work must stop, because the partition is to move or is already lost.
    pub fn is_revoked(&self) -> bool {
        self.ownership.revoked.is_cancelled() || !self.is_held()
    }

    /// Completes once [`is_revoked`](Self::is_revoked) is true.
    ///
    /// # Cancel safety
    ///
    /// The future only waits. A new one also reports an earlier revocation.
    pub fn revoked(&self) -> impl Future<Output = ()> + Send + use<> {
        let (revoked, lost) = (self.ownership.revoked.clone(), self.lost());
        async move { revoked.run_until_cancelled(lost).await.unwrap_or(()) }
    }

    /// Whether this process still owns the partition. This checks the clock, so it is correct even
    /// straight after the process was paused.
    pub fn is_held(&self) -> bool {
        self.ownership.lease.is_live()
    }

    /// Completes once the partition is lost or released.
    ///
    /// While the process is running, this completes before another member can gain the partition.
    /// If an operator deletes the member's key or evicts its client, it completes soon afterwards.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, and a loss is final. So a new future also reports an earlier loss.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        let (client, lease) = (self.client.background_handle(), self.ownership.lease.clone());
        // A lock's wait wakes up twice a second, which is too costly for thousands of partitions.
        async move {
            while lease.is_live() {
                client.timeout(lease.remaining(), lease.ended()).await;
            }
        }
    }

    /// Gives the partition up, and waits until the store refuses its fence.
    ///
    /// If the member has lost its connection, this returns at once and without an error.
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
