//! The signals by which writers and the listener wake a session's reader.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    hash::Hasher,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use parking_lot::Mutex;
use rollkeep_api::Key;
use tokio::sync::Notify;

/// PostgreSQL carries 8,000 bytes in a notification.
const MOST_DIGESTS: usize = 800;

/// Where a transaction changed something. It has digests, not keys, since any account may listen.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Hint {
    Anywhere,
    /// The digests of the keys, and of all the keys above them.
    At(BTreeSet<u32>),
}

impl Hint {
    pub fn about<'k>(keys: impl IntoIterator<Item = &'k Key>) -> Self {
        let paths = keys.into_iter().flat_map(|key| key.ancestors().chain([key.clone()]));
        let digests: BTreeSet<u32> = paths.chain([Key::root()]).map(|key| digest(&key)).collect();
        if digests.len() > MOST_DIGESTS { Self::Anywhere } else { Self::At(digests) }
    }

    /// Text that is not understood could be about anything.
    pub fn parse(text: &str) -> Self {
        let digests = text.split(' ').map(|digest| u32::from_str_radix(digest, 16));
        digests.collect::<Result<_, _>>().map_or(Self::Anywhere, Self::At)
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::At(digests) = self else { return f.write_str("*") };
        f.write_str(&digests.iter().map(|it| format!("{it:x}")).collect::<Vec<_>>().join(" "))
    }
}

#[derive(Default)]
pub(crate) struct Bell {
    /// Rung when the reader should read now.
    pub due: Notify,
    /// Rung after each of this session's commits.
    pub committed: Notify,
    /// The digests of the keys that watches start from.
    interests: Mutex<HashSet<u32>>,
    is_listening: AtomicBool,
    hints_heard: AtomicU64,
    has_warned: AtomicBool,
}

impl Bell {
    pub fn follow<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) {
        let interests = keys.into_iter().map(digest).collect();
        *self.interests.lock() = interests;
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening.load(Ordering::Relaxed)
    }

    pub fn hints_heard(&self) -> u64 {
        self.hints_heard.load(Ordering::Relaxed)
    }

    /// Rings for a commit of this session, unless the database will.
    pub fn ring_for_own(&self, hint: &Hint) {
        self.committed.notify_one();
        if !self.is_listening() {
            self.ring(hint);
        }
    }

    /// Counts a hint from the listener, and wakes the reader if the hint concerns it.
    pub fn receive(&self, hint: &Hint) {
        self.hints_heard.fetch_add(1, Ordering::Relaxed);
        self.ring(hint);
    }

    /// Returns `true` only the first time, so that a session warns once that it has to poll.
    pub fn should_warn(&self) -> bool {
        !self.has_warned.swap(true, Ordering::Relaxed)
    }

    fn ring(&self, hint: &Hint) {
        let interests = self.interests.lock();
        if !matches!(hint, Hint::At(digests) if !digests.iter().any(|it| interests.contains(it))) {
            self.due.notify_one();
        }
    }
}

/// Says that hints arrive, for as long as it lives. Some may be missed on either side of that.
pub(crate) struct Listening<'a>(&'a Bell);

impl<'a> Listening<'a> {
    pub fn start(bell: &'a Bell) -> Self {
        bell.is_listening.store(true, Ordering::Relaxed);
        bell.due.notify_one();
        Self(bell)
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.is_listening.store(false, Ordering::Relaxed);
        self.0.due.notify_one();
    }
}

/// The same in every release, since clients of several share a database.
fn digest(key: &Key) -> u32 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(key.as_str().as_bytes());
    hasher.finish() as u32
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_hint_wakes_only_those_who_follow_its_key_or_one_above() {
        let key = |text| Key::parse(text).unwrap();
        let sent = Hint::about([&key("/a/b/c")]).to_string();
        let cases = [("/", true), ("/a", true), ("/a/b/c", true), ("/a/x", false), ("/ab", false)];
        for (followed, is_woken) in cases {
            let bell = Bell::default();
            bell.follow([&key(followed)]);
            bell.ring(&Hint::parse(&sent));
            assert_eq!(bell.due.notified().now_or_never().is_some(), is_woken, "{followed}");
        }
    }

    #[test]
    fn a_hint_always_fits_a_notification() {
        for count in [MOST_DIGESTS - 1, 10 * MOST_DIGESTS] {
            let keys: Vec<Key> = (0..count).map(|n| Key::parse(&n.to_string()).unwrap()).collect();
            let hint = Hint::about(&keys);
            assert!(hint.to_string().len() < 8000);
            assert_eq!(Hint::parse(&hint.to_string()), hint);
        }
    }
}
