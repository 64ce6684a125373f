//! The signals by which writers and the listener wake a session's reader.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    hash::Hasher,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use parking_lot::Mutex;
use rollkeep_api::Key;
use tokio::sync::{Notify, watch};

/// PostgreSQL carries 8,000 bytes in a notification.
const MOST_DIGESTS: usize = 800;

/// Says which keys a transaction changed. It holds digests instead of keys, because any database
/// account can listen to hints.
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

    /// Text that cannot be parsed is treated as a change of any key.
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

/// Decides when a session's reader is woken.
#[derive(Default)]
pub(crate) struct WakeUp {
    /// Notified when the reader should read now.
    pub due: Notify,
    /// Notified after each commit of this session.
    pub committed: Notify,
    /// Notified when the listener seems to miss hints, and should start again.
    pub hints_are_missing: Notify,
    /// The digests of the keys for which the reader wants hints. `None` while it has no watch.
    pub announced: watch::Sender<Option<Vec<u32>>>,
    /// How many watches start from a key, by the key's digest.
    watched: Mutex<HashMap<u32, usize>>,
    is_listening: AtomicBool,
    hears_own_commits: AtomicBool,
    hints_heard: AtomicU64,
    has_warned: AtomicBool,
}

impl WakeUp {
    pub fn start_watching(&self, key: &Key) {
        *self.watched.lock().entry(digest(key)).or_default() += 1;
    }

    pub fn stop_watching(&self, key: &Key) {
        let (mut watched, digest) = (self.watched.lock(), digest(key));
        if let Some(count @ 2..) = watched.remove(&digest) {
            watched.insert(digest, count - 1);
        }
    }

    pub fn announce(&self, keys: Option<&BTreeSet<Key>>) {
        self.announced.send_replace(keys.map(|keys| keys.iter().map(digest).collect()));
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening.load(Ordering::Relaxed)
    }

    pub fn hints_heard(&self) -> u64 {
        self.hints_heard.load(Ordering::Relaxed)
    }

    /// Reports a commit of this session. It wakes the reader directly, unless the listener will
    /// receive the hint from the database.
    pub fn note_own_commit(&self, hint: &Hint) {
        self.committed.notify_one();
        if !self.hears_own_commits.load(Ordering::Relaxed) {
            self.wake_if_relevant(hint);
        }
    }

    /// Counts a hint from the listener, and wakes the reader if the hint concerns it.
    pub fn receive(&self, hint: &Hint) {
        self.hints_heard.fetch_add(1, Ordering::Relaxed);
        self.wake_if_relevant(hint);
    }

    /// Returns `true` only the first time, so that a session warns once that it has to poll.
    pub fn should_warn(&self) -> bool {
        !self.has_warned.swap(true, Ordering::Relaxed)
    }

    fn wake_if_relevant(&self, hint: &Hint) {
        let watched = self.watched.lock();
        if !matches!(hint, Hint::At(digests) if !digests.iter().any(|it| watched.contains_key(it)))
        {
            self.due.notify_one();
        }
    }
}

/// Marks the session as receiving hints until it is dropped. Hints can be missed just before and
/// after, so the reader is woken at both times.
pub(crate) struct Listening<'a>(&'a WakeUp);

impl<'a> Listening<'a> {
    pub fn start(wake_up: &'a WakeUp, hears_own_commits: bool) -> Self {
        wake_up.is_listening.store(true, Ordering::Relaxed);
        wake_up.hears_own_commits.store(hears_own_commits, Ordering::Relaxed);
        wake_up.receive(&Hint::Anywhere);
        Self(wake_up)
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.is_listening.store(false, Ordering::Relaxed);
        self.0.hears_own_commits.store(false, Ordering::Relaxed);
        self.0.due.notify_one();
    }
}

/// The digest must never change, because clients of different releases share a database.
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
    fn a_hint_wakes_only_readers_that_watch_its_key_or_an_ancestor() {
        let key = |text| Key::parse(text).unwrap();
        let sent = Hint::about([&key("/a/b/c")]).to_string();
        let cases = [("/", true), ("/a", true), ("/a/b/c", true), ("/a/x", false), ("/ab", false)];
        for (watched, is_woken) in cases {
            let wake_up = WakeUp::default();
            wake_up.start_watching(&key(watched));
            wake_up.wake_if_relevant(&Hint::parse(&sent));
            assert_eq!(wake_up.due.notified().now_or_never().is_some(), is_woken, "{watched}");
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
