//! Decides which member gets which partition. It does no I/O.

use std::cmp::Reverse;

use super::{
    layout::MemberRecord,
    set::{MAX_COUNT, PartitionSet},
};

/// Takes one step towards even counts, and returns the members' new records in the same order.
/// `members` are all the members, oldest first.
///
/// A member with too many partitions has the surplus revoked, and a member with too few is given
/// free ones. A revoked partition becomes free when its member has given it up, so a later step
/// assigns it.
pub(super) fn rebalance(members: &[&MemberRecord]) -> Vec<MemberRecord> {
    let mut records: Vec<MemberRecord> = members.iter().map(|&it| it.clone()).collect();
    let (count, mut free) = (group_count(members), free_partitions(members));
    // A member with another count is about to find that out, and to leave.
    let staying = records.iter_mut().filter(|it| it.count == count && !it.leaving);
    let mut allocations: Vec<Allocation> =
        staying.map(|record| Allocation::new(record, &free)).collect();
    set_quotas(&mut allocations, count as usize);
    for allocation in &mut allocations {
        allocation.revoke_surplus();
        let previous = std::mem::take(&mut allocation.previous);
        allocation.fill(previous.into_iter().filter(|number| free.remove(number)));
    }
    for allocation in &mut allocations {
        allocation.fill(std::iter::from_fn(|| free.pop_first()));
    }
    records
}

/// Whether all members have lost their partitions at once, as in a migration, and only some of
/// them are back. A rebalance now would move partitions that need not move.
pub(super) fn only_some_have_rejoined(members: &[&MemberRecord]) -> bool {
    let previous = || members.iter().filter_map(|it| it.previous.as_ref());
    let wanted_back = || previous().map(|it| it.len()).sum::<usize>();
    members.iter().all(|it| it.reserved().next().is_none())
        && previous().next().is_some()
        && wanted_back() < group_count(members) as usize
}

fn group_count(members: &[&MemberRecord]) -> u32 {
    members.first().map_or(0, |oldest| oldest.count.min(MAX_COUNT))
}

fn free_partitions(members: &[&MemberRecord]) -> PartitionSet {
    let mut is_free = vec![true; group_count(members) as usize];
    for number in members.iter().flat_map(|it| it.reserved()) {
        if let Some(is_free) = is_free.get_mut(number as usize) {
            *is_free = false;
        }
    }
    (0..).zip(is_free).filter_map(|(number, is_free)| is_free.then_some(number)).collect()
}

/// Divides `count` evenly. The remainder goes to members that already have the larger number, then
/// to those that had it before they reconnected, and then to the oldest.
fn set_quotas(allocations: &mut [Allocation], count: usize) {
    let Some(smaller) = count.checked_div(allocations.len()) else { return };
    let remainder = count % allocations.len();
    allocations.sort_by_key(|allocation| {
        let assigned = allocation.record.assigned.len();
        Reverse((assigned > smaller, assigned + allocation.previous.len() > smaller))
    });
    for (rank, allocation) in allocations.iter_mut().enumerate() {
        allocation.quota = smaller + usize::from(rank < remainder);
    }
}

/// The record of a member that takes partitions, and how many it is to have.
struct Allocation<'a> {
    record: &'a mut MemberRecord,
    /// The free partitions that the member had before it reconnected.
    previous: Vec<u32>,
    quota: usize,
}

impl<'a> Allocation<'a> {
    fn new(record: &'a mut MemberRecord, free: &PartitionSet) -> Self {
        let previous = record.previous.take().unwrap_or_default();
        Self { record, previous: previous.intersection(free).copied().collect(), quota: 0 }
    }

    fn revoke_surplus(&mut self) {
        while self.record.assigned.len() > self.quota {
            self.record.revoked.extend(self.record.assigned.pop_last());
        }
    }

    /// Takes from `numbers` only as many as the quota has room for.
    fn fill(&mut self, numbers: impl Iterator<Item = u32>) {
        let room = self.quota.saturating_sub(self.record.assigned.len());
        self.record.assigned.extend(numbers.take(room));
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// A group whose members release revoked partitions in random order.
    struct Group {
        count: u32,
        members: Vec<MemberRecord>,
        random: Rng,
    }

    /// How many partitions were revoked, and how many were assigned.
    #[derive(Debug, Default, PartialEq)]
    struct Moves {
        revoked: usize,
        assigned: usize,
    }

    impl Group {
        /// A balanced group of random size.
        fn new(seed: u64) -> Self {
            let mut random = Rng::with_seed(seed);
            let (count, members) = (random.u32(1..=150), random.usize(1..=20));
            let mut group = Self { count, members: Vec::new(), random };
            for _ in 0..members {
                group.join();
                group.step();
            }
            group.settle();
            group
        }

        fn join(&mut self) {
            self.members.push(MemberRecord { count: self.count, ..MemberRecord::default() });
        }

        fn remove_any(&mut self) -> MemberRecord {
            self.members.remove(self.random.usize(..self.members.len()))
        }

        /// Rebalances once, checks that no partition has two members, and releases some.
        fn step(&mut self) -> Moves {
            let next = rebalance(&Vec::from_iter(&self.members));
            let mut moves = Moves::default();
            for (old, new) in self.members.iter().zip(&next) {
                moves.revoked += new.revoked.difference(&old.revoked).count();
                moves.assigned += new.assigned.difference(&old.assigned).count();
                let reserved: PartitionSet = new.reserved().collect();
                assert!(old.reserved().all(|it| reserved.contains(&it)), "{old:?}, {new:?}");
            }
            let all: Vec<u32> = next.iter().flat_map(MemberRecord::reserved).collect();
            assert_eq!(PartitionSet::from_iter(all.clone()).len(), all.len(), "{next:?}");
            self.members = next;
            for member in &mut self.members {
                member.revoked.retain(|_| self.random.bool());
            }
            moves
        }

        /// Takes steps until nothing changes, and checks that the result is whole and even.
        fn settle(&mut self) -> Moves {
            let mut total = Moves::default();
            loop {
                let was_waiting = self.members.iter().any(|it| !it.revoked.is_empty());
                let moves = self.step();
                if moves == Moves::default() && !was_waiting {
                    break;
                }
                total.revoked += moves.revoked;
                total.assigned += moves.assigned;
            }
            let all = self.members.iter().flat_map(MemberRecord::reserved);
            assert_eq!(PartitionSet::from_iter(all), (0..self.count).collect());
            let even = self.count as usize / self.members.len();
            let is_even = |it: &MemberRecord| (even..=even + 1).contains(&it.assigned.len());
            assert!(self.members.iter().all(is_even), "{:?}", self.members);
            total
        }
    }

    #[test]
    fn a_join_moves_only_the_newcomers_share() {
        for seed in 0..200 {
            let mut group = Group::new(seed);
            group.join();
            let allocation = group.count as usize / group.members.len();
            assert_eq!(
                group.settle(),
                Moves { revoked: allocation, assigned: allocation },
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_departure_moves_only_its_own_partitions() {
        for seed in 0..200 {
            let mut group = Group::new(seed);
            group.join();
            group.settle();
            let assigned = group.remove_any().assigned.len();
            assert_eq!(group.settle(), Moves { revoked: 0, assigned }, "seed {seed}");
        }
    }

    #[test]
    fn joins_and_departures_during_a_rebalance_end_in_even_counts() {
        for seed in 0..100 {
            let mut group = Group::new(seed);
            for _ in 0..30 {
                if group.members.len() > 1 && group.random.bool() {
                    group.remove_any();
                } else {
                    group.join();
                }
                group.step();
            }
            group.settle();
        }
    }

    #[test]
    fn members_that_reconnect_get_the_same_partitions() {
        for seed in 0..200 {
            let mut group = Group::new(seed);
            group.random.shuffle(&mut group.members);
            let before = group.members.clone();
            for member in &mut group.members {
                if seed % 2 == 0 || group.random.bool() {
                    member.previous = Some(std::mem::take(&mut member.assigned));
                }
            }
            assert!(!only_some_have_rejoined(&Vec::from_iter(&group.members)), "seed {seed}");
            group.settle();
            assert_eq!(group.members, before, "seed {seed}");
        }
    }

    #[test]
    fn a_member_that_leaves_or_has_another_count_gets_nothing() {
        let new = |count| MemberRecord { count, ..MemberRecord::default() };
        let leaving = MemberRecord { leaving: true, revoked: (0..2).collect(), ..new(8) };
        let after = rebalance(&[&leaving, &new(16), &new(8)]);
        let staying = MemberRecord { assigned: (2..8).collect(), ..new(8) };
        assert_eq!(after, [leaving, new(16), staying]);
    }
}
