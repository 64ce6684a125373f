//! Decides when the reader polls next, and for which keys it asks to be notified.
//!
//! On PostgreSQL a notification wakes the server process of every listener. So in a large cluster,
//! a reader polls for the keys that change in quick succession, and asks only for the others.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use rollkeep_api::{Key, Scope};
use tokio::time::Instant;

use crate::{
    changes::{
        coverage::is_at_or_below,
        queue_progress::QueueProgress,
        watchers::{MOST_ANNOUNCED_KEYS, Watchers},
    },
    context::session_context::SessionContext,
    sql::dialect::WakeUpMode,
};

/// How often the reader polls while hints arrive, in case one was lost. No default is slower.
const SAFETY_POLL: Duration = Duration::from_secs(5);
const FASTEST_POLL: Duration = Duration::from_millis(2);
/// The default poll interval is at least this for each session, so that the idle readers of a large
/// cluster poll about 250 times a second in all.
const POLL_INTERVAL_PER_SESSION: Duration = Duration::from_millis(4);
/// How long a key stays announced after its watch has ended. Each wait for a lock opens a short
/// watch, and should not need a statement to announce it.
pub(crate) const LINGER: Duration = Duration::from_secs(5);
/// With up to this many sessions, notifications are always cheap enough.
const SMALL_CLUSTER: u32 = 16;
/// Changes are frequent if they are less than this apart for each listener. That is a few times what
/// a notification costs for each.
const FREQUENT_PER_LISTENER: Duration = Duration::from_micros(200);
const MOST_LISTENERS: u32 = 128;
/// How many commits the time between changes is averaged over.
const RECENT_COMMITS: usize = 8;
/// How much of the log one poll searches in a large cluster.
const SPAN_BYTES: i64 = 1 << 20;
/// About how many readers of a large cluster search the log at the same moment, unless they are far
/// behind.
const READERS_AT_ONCE: u32 = 2;

pub(crate) struct Schedule<'a> {
    context: &'a SessionContext,
    /// When the latest commits of other sessions were read that changed a subscribed key.
    commits: VecDeque<Instant>,
    /// Whether changes are so frequent that the reader polls for all of them.
    is_streaming: bool,
    /// The keys that writers were told of. A hint is sent for changes at or below them.
    announced: Option<BTreeSet<Key>>,
    /// Since when more keys have been announced than are wanted.
    lingering_since: Option<Instant>,
    /// When the reader first [rested](Self::rest) since it was last at the end of the log.
    behind_since: Option<Instant>,
}

/// What the reader does until its next read.
pub(crate) struct Plan {
    /// How long to wait for a wake-up before polling.
    pub pause: Duration,
    /// Whether every change that it follows should come with a hint.
    pub expects_hints: bool,
}

impl<'a> Schedule<'a> {
    pub fn new(context: &'a SessionContext) -> Self {
        Self {
            context,
            commits: VecDeque::new(),
            is_streaming: false,
            announced: None,
            lingering_since: None,
            behind_since: None,
        }
    }

    pub fn note_commits(&mut self, count: usize) {
        self.commits.extend(std::iter::repeat_n(Instant::now(), count.min(RECENT_COMMITS)));
        self.commits.drain(..self.commits.len().saturating_sub(RECENT_COMMITS));
    }

    /// Also announces the keys for which the plan relies on hints.
    pub fn plan(&mut self, watchers: &Watchers<'_>) -> Plan {
        let SessionContext { dialect, options, wake_up, .. } = self.context;
        self.behind_since = None;
        let sessions = self.context.cluster_size.get();
        let (can_choose, is_large) = (dialect.notifications.is_some(), sessions > SMALL_CLUSTER);
        // The limit is higher for stopping than for starting, as each switch costs a request.
        let frequent = FREQUENT_PER_LISTENER * sessions.min(MOST_LISTENERS);
        let frequent = if self.is_streaming { 2 * frequent } else { frequent };
        let gap =
            self.time_between_commits().filter(|&gap| can_choose && is_large && gap < frequent);
        self.is_streaming = gap.is_some();
        let is_polled = |queue: &QueueProgress| {
            can_choose
                && (is_large || queue.is_long())
                && queue.is_moving()
                && watchers.queues.len() <= MOST_ANNOUNCED_KEYS
        };
        // This depends on the time, so it is decided once for both uses.
        let polled = watchers.queues.iter().filter(|(_, queue)| is_polled(queue));
        let polled: BTreeSet<&Key> = polled.map(|(directory, _)| directory).collect();
        if options.wake_up == WakeUpMode::Listen {
            self.announce(watchers, &polled);
        }

        let is_listening = wake_up.is_listening();
        let queues =
            watchers.queues.iter().filter(|(key, _)| !is_listening || polled.contains(key));
        let for_queues = queues.map(|(_, queue)| queue.pause()).min();
        let for_subscriptions = match gap {
            _ if !is_listening => self.backed_off_pause(),
            Some(gap) => FASTEST_POLL.max(gap / 2),
            None => SAFETY_POLL,
        };
        let pause = for_queues.map_or(for_subscriptions, |it| it.min(self.poll_interval()));
        Plan {
            pause: pause.min(for_subscriptions).min(options.log_retention / 3),
            expects_hints: is_listening && gap.is_none() && for_queues.is_none(),
        }
    }

    /// How much of the log one poll may search, if that is limited.
    ///
    /// The server looks at every event for every reader. After a burst of writes, the polls of a
    /// large cluster would keep it busy for so long that heartbeats fail. There is no limit if the
    /// user has set the poll interval, because a change must then arrive within that time.
    pub fn span(&self) -> Option<i64> {
        let SessionContext { cluster_size, options, .. } = self.context;
        (cluster_size.is_large() && options.poll_interval_adapts).then_some(SPAN_BYTES)
    }

    /// How long to wait after a [span](Self::span) that had no change for the reader, took this long
    /// to search, and left `unread` bytes of the log.
    ///
    /// The slower the server is, the longer all readers wait. A reader that is far behind waits less,
    /// so that it catches up. It stops waiting well before its place in the log could be trimmed.
    pub fn rest(&mut self, search: Duration, unread: i64) -> Duration {
        let fair_share = search * self.context.cluster_size.get() / READERS_AT_ONCE;
        let spans_left = u32::try_from(1 + unread / SPAN_BYTES).unwrap_or(u32::MAX);
        let behind_for = self.behind_since.get_or_insert_with(Instant::now).elapsed();
        let time_left = (self.context.options.log_retention / 3).saturating_sub(behind_for);
        (fair_share.min(self.poll_interval()) / spans_left).min(time_left)
    }

    /// The average time between the recent commits, counting the time since the last one.
    fn time_between_commits(&self) -> Option<Duration> {
        let oldest = self.commits.front().filter(|_| self.commits.len() == RECENT_COMMITS)?;
        Some(oldest.elapsed() / RECENT_COMMITS as u32)
    }

    /// A fraction of the time since the last change, so that changes in quick succession are seen
    /// quickly and an idle client polls rarely.
    fn backed_off_pause(&self) -> Duration {
        let idle_for = self.commits.back().map_or(Duration::MAX, Instant::elapsed);
        FASTEST_POLL.max(idle_for / 4).min(self.poll_interval())
    }

    fn poll_interval(&self) -> Duration {
        let options = &self.context.options;
        match options.wake_up {
            WakeUpMode::Poll(interval) if interval < options.poll_interval => interval,
            _ if !options.poll_interval_adapts => options.poll_interval,
            _ => (POLL_INTERVAL_PER_SESSION * self.context.cluster_size.get())
                .clamp(options.poll_interval, SAFETY_POLL),
        }
    }

    /// Adds the keys that are wanted and removes those that are polled, both at once. Other keys
    /// are removed after [`LINGER`].
    fn announce(&mut self, watchers: &Watchers<'_>, polled: &BTreeSet<&Key>) {
        let mut wanted = watchers.subscribed.clone();
        for directory in watchers.queues.keys().filter(|key| !polled.contains(key)) {
            wanted.add(directory, Scope::Descendants);
        }
        let mut keys = if self.is_streaming { BTreeSet::new() } else { wanted.directories };
        let mut kept = self.announced.clone().unwrap_or_default();
        kept.retain(|key| !self.is_streaming && !polled.contains(key));

        let lingering = kept.difference(&keys).count();
        let since = self.lingering_since.take().unwrap_or_else(Instant::now);
        if (1..=MOST_ANNOUNCED_KEYS).contains(&lingering) && since.elapsed() < LINGER {
            self.lingering_since = Some(since);
            keys.retain(|key| !is_at_or_below(key, &kept));
            keys.extend(kept);
        }
        if self.announced.as_ref() != Some(&keys) {
            self.context.wake_up.announce(Some(&keys));
            self.announced = Some(keys);
        }
    }
}

impl Drop for Schedule<'_> {
    fn drop(&mut self) {
        self.context.wake_up.announce(None);
    }
}
