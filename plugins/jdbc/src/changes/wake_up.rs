//! Wakes the reader when the log may have something for it. Nothing here is relied on: the reader
//! also looks by itself.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    hash::Hasher,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rollkeep_api::Key;
use tokio::{sync::Notify, time::sleep};

use crate::{
    connect::{failure::Failure, pool::Freshness},
    context::session_context::{Store, exactly},
    sql::dialect::WakeUp,
};

/// PostgreSQL carries 8,000 bytes in a notification.
const MOST_DIGESTS: usize = 800;
const RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// How long until hints are tried again where they did not arrive.
const MUTE_RETRY: Duration = Duration::from_secs(600);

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
    fn parse(text: &str) -> Self {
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
    committed: Notify,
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

    fn ring(&self, hint: &Hint) {
        let interests = self.interests.lock();
        if !matches!(hint, Hint::At(digests) if !digests.iter().any(|it| interests.contains(it))) {
            self.due.notify_one();
        }
    }
}

/// Says that hints arrive, for as long as it lives. Some may be missed on either side of that.
struct Listening<'a>(&'a Bell);

impl<'a> Listening<'a> {
    fn start(bell: &'a Bell) -> Self {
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

/// Keeps a listener connected, and passes its hints on.
pub(crate) async fn listen(store: Arc<Store>) {
    let mut retry = RETRY;
    loop {
        let era = store.pool.era();
        let pause = match era.run_until_cancelled(relay(&store, &mut retry)).await {
            None => Duration::ZERO,
            Some(Err(failure)) if failure.is_transient() => {
                tracing::debug!(%failure, "the connection for wake-ups failed");
                retry = LONGEST_RETRY.min(2 * retry);
                retry / 2
            }
            Some(Err(failure)) => {
                warn_once(&store, &format!("the connection for wake-ups failed ({failure})"));
                LONGEST_RETRY
            }
            Some(Ok(())) => {
                let advice = store.dialect.mute_advice;
                warn_once(&store, &format!("wake-ups do not arrive ({advice})"));
                MUTE_RETRY
            }
        };
        sleep(pause).await;
    }
}

/// Returns `Ok` if hints do not arrive.
async fn relay(store: &Store, retry: &mut Duration) -> Result<(), Failure> {
    let dialer = &store.pool.dialer;
    let listener = dialer.database.listen(dialer.writer(), &store.names.prefix).await?;
    let Some(mut listener) = listener else { return Ok(()) };
    let _listening = Listening::start(&store.bell);
    *retry = RETRY;
    while let Some(hint) = listener.next().await? {
        store.bell.hints_heard.fetch_add(1, Ordering::Relaxed);
        store.bell.ring(&Hint::parse(&hint));
    }
    Ok(())
}

/// Rings the doorbell after this session's commits, once for all that were made during a ring.
pub(crate) async fn ring_after_commits(store: Arc<Store>) {
    loop {
        store.bell.committed.notified().await;
        ring_doorbell(&store).await;
    }
}

/// Wakes the other sessions' readers, where that takes statements of its own.
pub(crate) async fn ring_doorbell(store: &Store) {
    let Store { dialect, names, options, pool, .. } = store;
    let (Some(doorbell), WakeUp::Listen) = (&dialect.doorbell, options.wake_up) else { return };
    let ring = || async {
        let find = vec![(doorbell.find)(&names.prefix)];
        let [found] = exactly(pool.query(find, Freshness::Any).await?)?;
        let places = found.rows.iter().flat_map(|row| row.filled());
        let rings: Vec<_> = places.map(|place| (doorbell.ring)(&names.prefix, place)).collect();
        if rings.is_empty() { Ok(()) } else { pool.query(rings, Freshness::Any).await.map(drop) }
    };
    // A sleeper that has just left fails the script for those after it.
    if ring().await.is_err()
        && let Err(failure) = ring().await
    {
        tracing::debug!(%failure, "waking the other clients failed");
    }
}

fn warn_once(store: &Store, problem: &str) {
    if !store.bell.has_warned.swap(true, Ordering::Relaxed) {
        tracing::warn!("{problem}, so subscriptions poll the database");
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
