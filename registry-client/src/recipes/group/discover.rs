//! A group as a source of services for tower's balancers.

use std::collections::HashSet;

use rollkeep_api::{Error, Result};
use serde::de::DeserializeOwned;
use tower::discover::{Change, Discover};

use super::{Group, GroupEvent, Incarnation, Peer};
use crate::recipes::load::Load;

impl<M: Load + DeserializeOwned + Send + Sync + 'static> Group<M> {
    /// Returns the group as a [`Discover`], for tower's load balancers. It calls `connect` to
    /// create a service for each member that is not busy.
    ///
    /// When a member becomes busy, its service is removed. When it is no longer busy, `connect` is
    /// called again.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn discover<S, F>(
        &self,
        mut connect: F,
    ) -> Result<
        impl Discover<Key = Incarnation, Service = S, Error = Error> + Send + Unpin + use<M, S, F>,
    >
    where
        S: Send + 'static,
        F: FnMut(&Peer<M>) -> S + Send + 'static,
    {
        let events = self.events().await?;
        let changes: futures::stream::BoxStream<'static, Result<_>> = Box::pin(
            async_stream::try_stream! {
                let mut inserted = HashSet::new();
                for await event in events {
                    let (peer, is_usable) = match event? {
                        GroupEvent::Joined { peer, .. } | GroupEvent::Updated { peer, .. } => (peer.clone(), !peer.metadata.is_busy()),
                        GroupEvent::Left { peer, .. } => (peer, false),
                        _ => continue,
                    };
                    if is_usable && inserted.insert(peer.incarnation) {
                        yield Change::Insert(peer.incarnation, connect(&peer));
                    } else if !is_usable && inserted.remove(&peer.incarnation) {
                        yield Change::Remove(peer.incarnation);
                    }
                }
            },
        );
        Ok(changes)
    }
}
