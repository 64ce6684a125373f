//! Tracks which of a group's incarnations are missing, and since when this survivor has missed
//! them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use rollkeep_api::{Event, Key};
use tokio::time::Instant;

use crate::recipes::group::{
    displacement,
    layout::{Incarnation, Layout},
};

#[derive(Debug)]
pub(super) struct DepartedMembers {
    layout: Arc<Layout>,
    present: HashMap<Key, Incarnation>,
    /// How many of the keys in `present` name each incarnation.
    key_counts: HashMap<Incarnation, usize>,
    /// The unclaimed records, and when this survivor last had reason to think each one alive.
    joined: HashMap<Incarnation, Instant>,
    /// Those of `joined` that are not present.
    missing: HashSet<Incarnation>,
    /// The last record that left `joined`. A store may report that before the record's new place.
    last_removed: Option<(Incarnation, Instant)>,
    /// The other records. One that is displaced and unclaimed has the time that its grace began.
    failing: HashMap<Incarnation, Option<Instant>>,
    /// The tickets of the failovers' locks.
    tickets: HashSet<Key>,
}

impl DepartedMembers {
    pub(super) fn new(layout: Arc<Layout>) -> Self {
        let (present, key_counts, joined, missing, failing, tickets) = Default::default();
        Self { layout, present, key_counts, joined, missing, last_removed: None, failing, tickets }
    }

    pub(super) fn apply(&mut self, event: Event) {
        let Some(entry) = event.entry() else { return };
        let (key, exists) = (&entry.key, !matches!(event, Event::Removed { .. }));
        if key.is_child_of(&self.layout.members) {
            let new = Incarnation::of_member(entry).filter(|_| exists);
            let earlier = match new {
                Some(incarnation) => self.present.insert(key.clone(), incarnation),
                None if exists => None,
                None => self.present.remove(key),
            };
            if let Some(seen) = earlier.and_then(|earlier| self.joined.get_mut(&earlier)) {
                *seen = Instant::now();
            }
            new.into_iter().for_each(|incarnation| self.count_keys(incarnation, 1));
            earlier.into_iter().for_each(|incarnation| self.count_keys(incarnation, -1));
        } else if key.is_below(&self.layout.claims) {
            set_contains(&mut self.tickets, key.clone(), exists);
        } else if let Some(incarnation) = Incarnation::of_key(key) {
            if key.is_child_of(&self.layout.failing) && exists {
                let since = displacement::is_unclaimed(entry).then(|| self.last_seen(incarnation));
                self.failing.insert(incarnation, since);
            } else if key.is_child_of(&self.layout.failing) {
                self.failing.remove(&incarnation);
            } else if key.is_child_of(&self.layout.joined) && exists {
                self.joined.insert(incarnation, Instant::now());
            } else if key.is_child_of(&self.layout.joined) {
                self.last_removed = self.joined.remove_entry(&incarnation);
            }
            self.update_missing(incarnation);
        }
    }

    fn count_keys(&mut self, incarnation: Incarnation, change: isize) {
        let count = self.key_counts.remove(&incarnation).unwrap_or(0).saturating_add_signed(change);
        if count > 0 {
            self.key_counts.insert(incarnation, count);
        }
        self.update_missing(incarnation);
    }

    fn update_missing(&mut self, incarnation: Incarnation) {
        let is_missing =
            self.joined.contains_key(&incarnation) && !self.key_counts.contains_key(&incarnation);
        set_contains(&mut self.missing, incarnation, is_missing);
    }

    /// When this survivor last had reason to think an incarnation alive.
    fn last_seen(&self, incarnation: Incarnation) -> Instant {
        let removed = self.last_removed.filter(|(it, _)| *it == incarnation).map(|(_, seen)| seen);
        let is_present = self.key_counts.contains_key(&incarnation);
        let seen = self.joined.get(&incarnation).copied().or(removed).filter(|_| !is_present);
        seen.unwrap_or_else(Instant::now)
    }

    /// The missing incarnations that no survivor has claimed, each with the time at which its grace
    /// ends.
    pub(super) fn awaiting_survivor(&self, grace: Duration) -> Vec<(Instant, Incarnation)> {
        let now = Instant::now();
        let claimed: HashSet<_> = self
            .tickets
            .iter()
            .filter_map(|ticket| Incarnation::of_key(&ticket.parent()?))
            .collect();
        let missing = self.missing.iter().filter_map(|it| self.joined.get_key_value(it));
        missing
            .filter_map(|(incarnation, seen)| Some((seen.checked_add(grace)?, *incarnation)))
            .chain(self.failing.iter().filter_map(|(incarnation, since)| {
                Some((since.map_or(Some(now), |since| since.checked_add(grace))?, *incarnation))
            }))
            .filter(|(_, incarnation)| !claimed.contains(incarnation))
            .collect()
    }
}

fn set_contains<T: Eq + std::hash::Hash>(set: &mut HashSet<T>, item: T, contains: bool) {
    if contains {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
