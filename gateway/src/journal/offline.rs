//! Reads and replaces the stored tree while no gateway serves it.

use parking_lot::Mutex;
use rollkeep::{Client, Error, ErrorKind, LockGuard, Result};
use tokio::sync::watch;

use super::{Buckets, Committed, LEADER, Loaded, TreeHolder, load};
use crate::tree::{Tree, path};

/// Holds the gateways' leadership, so that none of them can serve.
#[derive(Debug)]
pub(crate) struct StoppedStore {
    client: Client,
    leadership: LockGuard,
}

impl StoppedStore {
    pub(crate) async fn open(client: &Client) -> Result<Self> {
        let lock = client.lock(LEADER).with_value(format!("a copy by {}", client.name()));
        match lock.try_acquire().await? {
            Some(leadership) => Ok(Self { client: client.clone(), leadership }),
            None => Err(Error::new(
                ErrorKind::ConditionFailed,
                "a gateway or another copy is using this store; stop every gateway first",
            )),
        }
    }

    pub(crate) async fn load(&self) -> Result<Tree> {
        Ok(load(&self.client, self.leadership.fence()).await?.tree)
    }

    /// Replaces a tree that has only the built-in nodes, in one atomic step. The stored sessions
    /// end, and the zxid does not go back.
    pub(crate) async fn replace(&self, mut tree: Tree) -> Result<()> {
        let Loaded { tree: old, journal, mut checkpointer, .. } =
            load(&self.client, self.leadership.fence()).await?;
        if let Some((path, _)) = old.nodes().find(|(path, _)| !path::is_built_in(path)) {
            let message = format!("the gateway's tree is not empty: it has the node {path:?}");
            return Err(Error::new(ErrorKind::ConditionFailed, message));
        }
        tree.raise_zxid(old.zxid());
        // A checkpoint whose watermark is the newest entry leaves nothing to replay.
        let newest = Committed { zxid: tree.zxid(), ..*journal.committed().borrow() };
        let (_sender, mut committed) = watch::channel(newest);
        checkpointer.write(&Mutex::new((tree, Buckets::new())), &mut committed).await
    }

    pub(crate) async fn close(self) -> Result<()> {
        self.leadership.release().await
    }
}

impl TreeHolder for (Tree, Buckets) {
    fn tree_and_buckets(&mut self) -> (&Tree, &mut Buckets) {
        (&self.0, &mut self.1)
    }
}
