//! Splitting numbered work among a group's members.

use super::{GroupView, Member};
use crate::recipes::load::Load;

/// A member's share of numbered work. For example, the second of three members has the index 1, and
/// [owns](Self::owns) the items 1, 4, 7 and so on.
///
/// The members that are not busy get their indexes in the order of their names. Each member works
/// its slot out from its own [`GroupView`]. So shortly after the group has changed, an item may
/// have two owners or none. Claim each item with
/// [`compare_and_set`](crate::Client::compare_and_set) before you work on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    index: u64,
    total: u64,
}

impl Slot {
    /// The member's index, counted from 0.
    pub fn index(self) -> u64 {
        self.index
    }

    /// How many members share the work.
    pub fn total(self) -> u64 {
        self.total
    }

    /// Whether the item with this number belongs to this member, which is when
    /// `item % total == index`.
    pub fn owns(self, item: u64) -> bool {
        item % self.total == self.index
    }
}

impl<M: Load> GroupView<M> {
    /// Returns the member's current slot. Returns `None` if the member is busy, is not
    /// [present](Member::is_present), or is not in this view yet.
    pub fn slot(&self, member: &Member<M>) -> Option<Slot> {
        if !member.is_present() {
            return None;
        }
        let (mut index, mut total) = (None, 0);
        for peer in self.members().iter().filter(|peer| !peer.metadata.is_busy()) {
            if peer.incarnation == member.incarnation() {
                index = Some(total);
            }
            total += 1;
        }
        Some(Slot { index: index?, total })
    }
}
