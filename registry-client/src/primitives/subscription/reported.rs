//! Turns a back end's changes and snapshots into events.

use rollkeep_api::{Change, Entry, Event};

use crate::session::Snapshot;

/// Whether to report an entry whose only change is the new version and owner that a migration gave
/// it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Renumbered {
    Quiet,
    /// Reports an update. A local copy needs that, so that its versions stay valid for
    /// compare-and-set.
    Updated,
}

/// The entries that a subscriber has been told of.
pub(super) struct ReportedEntries(Snapshot);

impl ReportedEntries {
    /// Starts from a first snapshot, and returns the events that report it.
    pub(super) fn new(snapshot: Snapshot) -> (Self, Vec<Event>) {
        let added = snapshot.values().cloned().map(|entry| Event::added(entry, false));
        let events = added.chain([Event::Synced]).collect();
        (Self(snapshot), events)
    }

    pub(super) fn apply(&mut self, change: Change) -> impl Iterator<Item = Event> + use<> {
        let (old, new) = match change {
            Change::Put(entry) => (self.0.insert(entry.key.clone(), entry.clone()), Some(entry)),
            Change::Delete(key) => (self.0.remove(&key), None),
            Change::Synced => (None, None),
        };
        difference(old, new, false)
    }

    pub(super) fn removes_ephemeral_key(&self, change: &Change) -> bool {
        matches!(change, Change::Delete(key) if self.0.get(key).is_some_and(Entry::is_ephemeral))
    }

    /// Adopts the versions and owners in the first snapshot after a migration, so that the resync
    /// reports only real changes.
    pub(super) fn renumber(&mut self, snapshot: &Snapshot, renumbered: Renumbered) {
        for (key, old) in &mut self.0 {
            let is_alike = |new: &&Entry| {
                new.is_ephemeral() == old.is_ephemeral() && new.has_ttl() == old.has_ttl()
            };
            let Some(new) = snapshot.get(key).filter(is_alike) else { continue };
            old.owner = new.owner;
            if renumbered == Renumbered::Quiet {
                old.version = new.version;
            }
        }
    }

    /// Switches to a snapshot that was taken after a gap. Returns the difference: first the
    /// removals, then the writes in version order.
    pub(super) fn resync(&mut self, snapshot: Snapshot) -> Vec<Event> {
        let mut old = std::mem::replace(&mut self.0, snapshot);
        let gone = old.extract_if(.., |key, _| !self.0.contains_key(key));
        let mut events: Vec<_> = gone.map(|(_, entry)| Event::removed(entry, true)).collect();
        let mut written: Vec<_> =
            self.0.values().filter(|new| old.get(&new.key) != Some(new)).collect();
        written.sort_by_key(|entry| entry.version);
        for new in written {
            events.extend(difference(old.remove(&new.key), Some(new.clone()), true));
        }
        if !events.is_empty() {
            events.push(Event::Synced);
        }
        events
    }
}

fn difference(old: Option<Entry>, new: Option<Entry>, resync: bool) -> impl Iterator<Item = Event> {
    let events = match (old, new) {
        (Some(old), Some(entry)) if old.owner == entry.owner => {
            let has_changed = (old.version, &old.value) != (entry.version, &entry.value);
            [has_changed.then_some(Event::updated(entry, resync)), None]
        }
        (old, new) => [
            old.map(|entry| Event::removed(entry, resync)),
            new.map(|entry| Event::added(entry, resync)),
        ],
    };
    events.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use rollkeep_api::{Key, SessionId, Version};

    use super::*;

    fn entry(key: &str, value: &'static str, version: u64) -> Entry {
        Entry::new(Key::parse(key).unwrap(), value, Version::new(version))
    }

    fn snapshot(entries: &[Entry]) -> Snapshot {
        entries.iter().map(|entry| (entry.key.clone(), entry.clone())).collect()
    }

    #[test]
    fn a_resync_gives_exactly_the_difference() {
        let [same, gone, restored, taken] = [
            entry("/same", "", 1),
            entry("/gone", "last", 2),
            entry("/restored", "a", 3),
            entry("/taken", "", 4),
        ];
        let (mut reported, _) =
            ReportedEntries::new(snapshot(&[same.clone(), gone.clone(), restored, taken.clone()]));
        let restored = entry("/restored", "b", 3);
        let retaken = entry("/taken", "", 5).with_owner(Some(SessionId::new(1)));
        let added = entry("/added", "", 6);
        let after = snapshot(&[same, restored.clone(), retaken.clone(), added.clone()]);
        let expected = [
            Event::removed(gone, true),
            Event::updated(restored, true),
            Event::removed(taken, true),
            Event::added(retaken, true),
            Event::added(added, true),
            Event::Synced,
        ];
        assert_eq!(reported.resync(after.clone()), expected);
        assert_eq!(reported.resync(after), []);
    }
}
