//! A short list of keys and directories that includes everything that many watches follow.

use std::collections::BTreeSet;

use rollkeep_api::{Key, Scope};

/// Covers every key that was added, and perhaps more. Past its limit, it replaces its deepest
/// entries by the directories that they are in.
#[derive(Debug, Clone)]
pub(crate) struct Coverage {
    /// These keys are covered.
    pub keys: BTreeSet<Key>,
    /// Everything below these keys is covered.
    pub directories: BTreeSet<Key>,
    limit: usize,
}

impl Coverage {
    pub fn new(limit: usize) -> Self {
        Self { keys: BTreeSet::new(), directories: BTreeSet::new(), limit }
    }

    pub fn add(&mut self, key: &Key, scope: Scope) {
        if key.parent().is_some_and(|parent| is_at_or_below(&parent, &self.directories)) {
            return;
        }
        if scope != Scope::Descendants {
            self.keys.insert(key.clone());
        }
        if scope != Scope::Key {
            self.directories.insert(key.clone());
        }
        while self.keys.len() + self.directories.len() > self.limit {
            let depth = self.keys.iter().chain(&self.directories).map(depth_of).max();
            let is_deepest = |key: &Key| Some(depth_of(key)) == depth;
            let mut deepest: Vec<Key> = self.keys.extract_if(.., is_deepest).collect();
            deepest.extend(self.directories.extract_if(.., is_deepest));
            self.directories.extend(deepest.iter().filter_map(Key::parent));
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.limit);
    }
}

/// Whether `key` is one of `directories`, or below one.
pub(crate) fn is_at_or_below(key: &Key, directories: &BTreeSet<Key>) -> bool {
    std::iter::successors(Some(key.clone()), Key::parent).any(|it| directories.contains(&it))
}

fn depth_of(key: &Key) -> usize {
    key.segments().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_stays_covered_within_the_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut coverage, mut added) = (Coverage::new(16), Vec::new());
        for _ in 0..300 {
            let segments: Vec<_> =
                (0..random.usize(2..6)).map(|_| random.u8(..5).to_string()).collect();
            let key = Key::parse(&segments.join("/")).unwrap();
            coverage.add(&key, Scope::Tree);
            added.extend([key.join("below").unwrap(), key]);
            assert!(coverage.keys.len() + coverage.directories.len() <= 16);
            for key in &added {
                let is_below = is_at_or_below(&key.parent().unwrap(), &coverage.directories);
                assert!(is_below || coverage.keys.contains(key), "{key} is not in {coverage:?}");
            }
        }
        assert!(!coverage.directories.contains(&Key::root()));
    }
}
