//! Turns the events of a group's keys into members that join, change and leave.

use std::{collections::BTreeMap, sync::Arc};

use futures::Stream;
use rollkeep_api::{Entry, Error, Event, Key, Result, Scope};
use serde::{Serialize, Serializer, de::DeserializeOwned};

use super::{
    Group, Incarnation,
    layout::{MemberRecord, record},
};
use crate::recipes::retry::retry_until_available;

/// A member of a group, as other processes see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Peer<M> {
    /// The name under which the member joined.
    pub name: String,
    /// The ID that distinguishes this member from earlier and later members with the same name.
    pub incarnation: Incarnation,
    /// The metadata that the member last published.
    pub metadata: M,
}

/// How a member left its group.
///
/// Later releases will not add a variant: every departure that is not clean counts as a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    /// The member called [`Member::leave`](super::Member::leave).
    Clean,
    /// The member disappeared in any other way. If only its session has ended, it may return with
    /// the same incarnation.
    Crash,
}

/// A change in a group. [`Group::events`] yields these.
///
/// An event serializes as, for example, `{"event": "left", "peer": {…}, "departure": "clean"}`. The
/// error of `Undecodable` serializes as its message.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum GroupEvent<M> {
    /// A member has joined, or was already there when the stream began. If a process restarts under
    /// the same name, `Left` for the old member comes first.
    #[non_exhaustive]
    Joined {
        /// The member.
        peer: Arc<Peer<M>>,
    },
    /// A member has published its metadata again.
    #[non_exhaustive]
    Updated {
        /// The member, with its new metadata.
        peer: Arc<Peer<M>>,
    },
    /// A member is gone.
    #[non_exhaustive]
    Left {
        /// The member, as it was last seen.
        peer: Arc<Peer<M>>,
        /// Whether it left cleanly or crashed.
        departure: Departure,
    },
    /// A member's metadata cannot be decoded as an `M`. If its earlier metadata could be decoded,
    /// the member stays in the group with that. Otherwise it is left out until it publishes valid
    /// metadata.
    #[non_exhaustive]
    Undecodable {
        /// The member's name.
        name: String,
        /// Why the metadata cannot be decoded.
        #[serde(serialize_with = "as_text")]
        error: Error,
    },
    /// The events so far describe the whole group, as with [`Event::Synced`].
    Synced,
}

fn as_text<S: Serializer>(error: &Error, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(error)
}

impl<M: DeserializeOwned + Send + Sync + 'static> Group<M> {
    /// Returns a stream of the group's changes. It starts with a `Joined` event for each current
    /// member, followed by [`GroupEvent::Synced`].
    ///
    /// Like a [`Subscription`](crate::Subscription), the stream continues after a lost connection.
    ///
    /// Use the `Left` events for work that every process must do when a member is gone, such as
    /// closing its own connection to that member. For work that only one process must do, use
    /// [`failovers`](Self::failovers).
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time. If a call of the stream's `next` is
    /// dropped, no event is missed.
    pub async fn events(
        &self,
    ) -> Result<impl Stream<Item = Result<GroupEvent<M>>> + Send + Unpin + use<M>> {
        let events = self.client.subscribe(&self.layout.members, Scope::Descendants).await?;
        let (client, layout) = (self.client.clone(), self.layout.clone());
        Ok(Box::pin(async_stream::try_stream! {
            let mut list = MemberList::new(layout.members.clone());
            for await event in events {
                let (left, event) = list.apply(event?);
                if let Some(peer) = left {
                    let mark = record(&layout.left, peer.incarnation)?;
                    match retry_until_available(&client, || client.exists(&mark)).await? {
                        Some(true) => yield GroupEvent::Left { peer, departure: Departure::Clean },
                        Some(false) => yield GroupEvent::Left { peer, departure: Departure::Crash },
                        // The client has ended, and the subscription is about to say why.
                        None => continue,
                    }
                }
                if let Some(event) = event {
                    yield event;
                }
            }
        }))
    }
}

#[derive(Debug)]
pub(super) struct MemberList<M> {
    directory: Key,
    pub(super) peers: BTreeMap<String, Arc<Peer<M>>>,
    pub(super) undecodable: BTreeMap<String, Error>,
}

/// The member that an event has removed, if any, and the group event to report after that.
type ListChange<M> = (Option<Arc<Peer<M>>>, Option<GroupEvent<M>>);

impl<M: DeserializeOwned> MemberList<M> {
    pub(super) fn new(directory: Key) -> Self {
        Self { directory, peers: BTreeMap::new(), undecodable: BTreeMap::new() }
    }

    pub(super) fn apply(&mut self, event: Event) -> ListChange<M> {
        let Some(entry) = event.entry() else { return (None, Some(GroupEvent::Synced)) };
        if !entry.key.is_child_of(&self.directory) {
            return (None, None);
        }
        self.undecodable.remove(entry.key.name());
        match event {
            Event::Removed { .. } => (self.peers.remove(entry.key.name()), None),
            _ => self.write(entry),
        }
    }

    fn write(&mut self, entry: &Entry) -> ListChange<M> {
        let name = entry.key.name().to_owned();
        let decoded = entry.json::<MemberRecord<M>>();
        let incarnation = match &decoded {
            Ok(decoded) => Some(decoded.incarnation),
            Err(_) => Incarnation::of_member(entry),
        };
        let is_restart =
            |known: &Arc<Peer<M>>| incarnation.is_some_and(|new| new != known.incarnation);
        let left = if self.peers.get(&name).is_some_and(is_restart) {
            self.peers.remove(&name)
        } else {
            None
        };
        let event = match decoded {
            Ok(MemberRecord { incarnation, metadata, .. }) => {
                let peer = Arc::new(Peer { name: name.clone(), incarnation, metadata });
                match self.peers.insert(name, peer.clone()) {
                    Some(_) => GroupEvent::Updated { peer },
                    None => GroupEvent::Joined { peer },
                }
            }
            Err(error) => {
                self.undecodable.insert(name.clone(), error.clone());
                GroupEvent::Undecodable { name, error }
            }
        };
        (left, Some(event))
    }
}
