//! Splitting numbered work among a group's members.

use super::{GroupView, Member};
use crate::recipes::load::Load;

/// A member's share of the work: its index among the members that are not busy, sorted by name.
///
/// Members agree on their slots once their views have settled. Until then two may own the same
/// item, or none, so claim each item by compare-and-set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    index: u64,
    total: u64,
}

impl Slot {
    /// The member's index, from 0.
    pub fn index(self) -> u64 {
        self.index
    }

    /// How many members share the work.
    pub fn total(self) -> u64 {
        self.total
    }

    /// Whether the item with this number is this member's: `item % total == index`.
    pub fn owns(self, item: u64) -> bool {
        item % self.total == self.index
    }
}

impl<M: Load> GroupView<M> {
    /// A member's slot now. `None` while it is busy, not [present](Member::is_present), or not yet
    /// in this view.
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
