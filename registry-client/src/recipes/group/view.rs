//! A live local list of a group's members.

use std::sync::Arc;

use rollkeep_api::{Error, Result, Scope};
use serde::de::DeserializeOwned;

use super::{Group, GroupEvent, Peer, events::MemberList};
use crate::primitives::subscription::LocalCopy;

/// The members of a group, kept current in the background.
///
/// Reading it makes no call to the store. It lags a little. While changes cannot reach it, it
/// keeps its members, and [`stale_reason`](Self::stale_reason) says why. Clones share the list.
#[derive(Debug)]
pub struct GroupView<M>(pub(super) LocalCopy<MemberList<M>>);

impl<M: DeserializeOwned + Send + Sync + 'static> Group<M> {
    /// A live list of the members. It returns once the list is complete.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, and leaves nothing behind if it is dropped.
    pub async fn view(&self) -> Result<GroupView<M>> {
        let members = &self.layout.members;
        let apply = |list: &mut MemberList<M>, event| {
            if let (_, Some(GroupEvent::Undecodable { error, .. })) = list.apply(event) {
                tracing::warn!(%error, "a member's metadata cannot be read");
            }
        };
        let list = MemberList::new(members.clone());
        LocalCopy::start(&self.client, members, Scope::Descendants, list, apply)
            .await
            .map(GroupView)
    }
}

impl<M> GroupView<M> {
    /// The members, sorted by name.
    pub fn members(&self) -> Vec<Arc<Peer<M>>> {
        self.0.read(|list| list.peers.values().cloned().collect())
    }

    /// The member with this name.
    pub fn get(&self, name: &str) -> Option<Arc<Peer<M>>> {
        self.0.read(|list| list.peers.get(name).cloned())
    }

    /// An error for each member whose present value is not the expected JSON.
    pub fn undecodable(&self) -> Vec<Error> {
        self.0.read(|list| list.undecodable.values().cloned().collect())
    }

    /// Why the list may be out of date, as for a [`Mirror`](crate::Mirror::stale_reason).
    pub fn stale_reason(&self) -> Option<Error> {
        self.0.stale_reason()
    }

    /// Waits until one of the view's answers may have changed since the last wait, or since the
    /// view was made. Fails once the client has ended.
    ///
    /// That is when the members change, when the view becomes stale or current again, and when the
    /// client's state changes, which decides whether its members have a [`slot`](Self::slot).
    ///
    /// # Cancel safety
    ///
    /// A dropped call misses no change.
    pub async fn changed(&mut self) -> Result<()> {
        self.0.changed().await
    }
}

impl<M> Clone for GroupView<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
