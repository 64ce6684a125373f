//! A live local list of a group's members.

use std::sync::Arc;

use rollkeep_api::{Error, Result, Scope};
use serde::de::DeserializeOwned;

use super::{Group, GroupEvent, Peer, events::MemberList};
use crate::primitives::subscription::LocalCopy;

/// A local list of a group's members, which the client updates in the background. [`Group::view`]
/// creates it.
///
/// Reading the list does not contact the store, so the list can be slightly out of date. If the
/// client cannot receive changes, it keeps the last list, and [`stale_reason`](Self::stale_reason)
/// says why. Clones share one list.
#[derive(Debug)]
pub struct GroupView<M>(pub(super) LocalCopy<MemberList<M>>);

impl<M: DeserializeOwned + Send + Sync + 'static> Group<M> {
    /// Reads the members, and returns a list of them that the client keeps up to date.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn view(&self) -> Result<GroupView<M>> {
        let members = &self.layout.members;
        let apply = |list: &mut MemberList<M>, event| {
            if let (_, Some(GroupEvent::Undecodable { error, .. })) = list.apply(event) {
                tracing::warn!(%error, "a member's metadata cannot be decoded");
            }
        };
        let list = MemberList::new(members.clone());
        LocalCopy::start(&self.client, members, Scope::Descendants, list, apply)
            .await
            .map(GroupView)
    }
}

impl<M> GroupView<M> {
    /// Returns the members, sorted by name.
    pub fn members(&self) -> Vec<Arc<Peer<M>>> {
        self.0.read(|list| list.peers.values().cloned().collect())
    }

    /// Returns the member with this name, if there is one.
    pub fn get(&self, name: &str) -> Option<Arc<Peer<M>>> {
        self.0.read(|list| list.peers.get(name).cloned())
    }

    /// Returns an error for each member whose current metadata cannot be decoded as an `M`.
    pub fn undecodable(&self) -> Vec<Error> {
        self.0.read(|list| list.undecodable.values().cloned().collect())
    }

    /// Returns the reason why the list may be out of date, or `None` while changes are arriving. It
    /// works like [`Mirror::stale_reason`](crate::Mirror::stale_reason).
    pub fn stale_reason(&self) -> Option<Error> {
        self.0.stale_reason()
    }

    /// Waits until one of these things happens:
    ///
    /// - A member joins, leaves or publishes new metadata.
    /// - The view becomes [stale](Self::stale_reason), or stops being stale.
    /// - The client's state changes. This matters because a member has a [`slot`](Self::slot) only
    ///   while its client is connected.
    ///
    /// If one of them has happened since the previous call, or since the view was created, the call
    /// returns at once. Fails once the client has ended.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, no change is missed: the next call reports it.
    pub async fn changed(&mut self) -> Result<()> {
        self.0.changed().await
    }
}

impl<M> Clone for GroupView<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
