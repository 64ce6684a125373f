//! The handle of one group. The other files of this folder add its methods.

use std::{fmt, marker::PhantomData, sync::Arc};

use rollkeep_api::{IntoKey, Key, Result};

use super::layout::Layout;
use crate::{Client, input};

/// A group of processes, such as the workers of a cluster. Each member has a name, and publishes
/// metadata of the type `M` about itself, such as its port.
///
/// ```
/// use rollkeep::group::Strategy;
/// use rollkeep::load::Load;
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Worker { port: u16 }
/// impl Load for Worker {}
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
/// # let client = rollkeep::Client::connect("memory:").await?;
/// let workers = client.group::<Worker>("/workers")?;
/// let me = workers.join("worker-1", &Worker { port: 1234 }).await?;
///
/// let balancer = workers.view().await?.balancer(Strategy::RoundRobin);
/// assert_eq!(balancer.pick().unwrap().metadata.port, 1234);
/// me.leave().await?;
/// # Ok(()) }
/// ```
pub struct Group<M> {
    pub(super) client: Client,
    pub(super) layout: Arc<Layout>,
    pub(super) has_failover: bool,
    metadata: PhantomData<fn(M) -> M>,
}

impl Client {
    /// Returns a handle for the group that is stored below this key. The call does not contact the
    /// store.
    pub fn group<M>(&self, key: impl IntoKey) -> Result<Group<M>> {
        let layout = self.context("group", None, input::key(key).and_then(Layout::new))?;
        Ok(Group {
            client: self.clone(),
            layout: layout.into(),
            has_failover: true,
            metadata: PhantomData,
        })
    }
}

impl<M> Group<M> {
    /// The key below which the group is stored.
    pub fn key(&self) -> &Key {
        &self.layout.root
    }

    /// Turns failover off for the members that join through this handle.
    ///
    /// Normally a member that crashes leaves a record in the store, until a process that runs
    /// [`failovers`](Self::failovers) has taken over its work. If no process does that, the records
    /// stay for ever. Use this method for such a group, so that no records are written.
    #[must_use]
    pub fn without_failover(self) -> Self {
        Self { has_failover: false, ..self }
    }
}

impl<M> Clone for Group<M> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), layout: self.layout.clone(), ..*self }
    }
}

impl<M> fmt::Debug for Group<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("key", self.key()).finish_non_exhaustive()
    }
}
