//! The handle of one group. The other files of this folder add its methods.

use std::{fmt, marker::PhantomData, sync::Arc};

use rollkeep_api::{IntoKey, Key, Result};

use super::layout::Layout;
use crate::{Client, input};

/// A named set of processes, each of which describes itself with an `M`.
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
    /// The group that is stored below this key. This does not contact the store.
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
    /// The key that the group is kept below.
    pub fn key(&self) -> &Key {
        &self.layout.root
    }

    /// Makes members that join through this handle leave no record when they die.
    ///
    /// Use it where nobody runs [`failovers`](Self::failovers), which is what removes the records.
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
