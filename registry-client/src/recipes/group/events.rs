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

/// A member of a group, as others see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Peer<M> {
    /// The name that it joined under.
    pub name: String,
    /// The ID that tells this membership from others with the same name.
    pub incarnation: Incarnation,
    /// The metadata that it last published.
    pub metadata: M,
}

/// How a member left. No variant will be added: every departure that is not clean is a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    /// By [`Member::leave`](super::Member::leave).
    Clean,
    /// In any other way. One that only lost its session may come back, as the same incarnation.
    Crash,
}

/// A change in a group.
///
/// It serializes as `{"event": "left", "peer": {…}, "departure": "clean"}`, with an error as text.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum GroupEvent<M> {
    /// A member was there when the stream began, or has come. After a restart under the same
    /// name, it follows `Left`.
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
    /// A member's value is not the expected JSON. If it was readable before, the member stays with
    /// its earlier metadata; otherwise it is left out until it is readable.
    #[non_exhaustive]
    Undecodable {
        /// The member's name.
        name: String,
        /// What is wrong.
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
    /// The present members, [`GroupEvent::Synced`], then the changes.
    ///
    /// Like a [`Subscription`](crate::Subscription), the stream continues through lost connections.
    /// Use its `Left` events for work that every survivor must do. For work that only one survivor
    /// must do, use [`failovers`](Self::failovers).
    ///
    /// # Cancel safety
    ///
    /// The call only reads, and leaves nothing behind if it is dropped. A dropped wait for the
    /// stream's next event misses no event.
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
type Steps<M> = (Option<Arc<Peer<M>>>, Option<GroupEvent<M>>);

impl<M: DeserializeOwned> MemberList<M> {
    pub(super) fn new(directory: Key) -> Self {
        Self { directory, peers: BTreeMap::new(), undecodable: BTreeMap::new() }
    }

    pub(super) fn apply(&mut self, event: Event) -> Steps<M> {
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

    fn write(&mut self, entry: &Entry) -> Steps<M> {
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
