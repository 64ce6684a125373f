//! The one task that follows the log for a session, and feeds all its watches.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use rollkeep_api::{Change, Error, ErrorKind, Key, Result, Watch};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    changes::{
        log::{self, Page, Place},
        wake_up,
    },
    connect::failure::Failure,
    context::session_context::Store,
    sql::dialect::WakeUp,
};

/// How often the log is looked at while hints arrive, in case one did not.
const SAFETY_POLL: Duration = Duration::from_secs(5);
/// How long a hint may come after its commit was seen, before the listener is thought dead.
const HINT_DELAY: Duration = Duration::from_secs(1);
const FASTEST_POLL: Duration = Duration::from_millis(2);
/// The slowest poll while someone is blocked on a change.
const SLOWEST_URGENT_POLL: Duration = Duration::from_millis(50);
/// A read that takes longer shows that the database or this process is busy.
const BUSY_READ: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(200);
/// How long reading may fail or wait, while heartbeats succeed, before the watches end with an
/// error. It is longer than the limit on lock waits, so that the error can name that cause.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// How long the listener is kept with nothing to follow, since each use of a lock is a brief watch.
const LINGER: Duration = Duration::from_secs(5);

/// A watch, and how far it has been served.
pub(crate) struct Follower {
    watch: Watch,
    place: Place,
    is_synced: bool,
    queue: mpsc::Sender<Result<Vec<Change>>>,
}

impl Follower {
    pub fn new(watch: Watch, place: Place, queue: mpsc::Sender<Result<Vec<Change>>>) -> Self {
        Self { watch, place, is_synced: false, queue }
    }

    fn has_room(&self) -> bool {
        self.queue.capacity() > 0
    }
}

pub(crate) async fn run(store: Arc<Store>, mut newcomers: mpsc::Receiver<Follower>) {
    while let Some(first) = newcomers.recv().await {
        Reader::new(&store).serve(first, &mut newcomers).await;
        store.bell.follow([]);
    }
}

struct Reader<'a> {
    store: &'a Arc<Store>,
    followers: Vec<Follower>,
    listener: Option<AbortOnDropHandle<()>>,
    /// The end of the log at the last read, and how many hints had been heard before that read.
    last_seen: Option<(Place, u64)>,
    /// Whether the log had not grown at the last read.
    is_quiet: bool,
    /// When a commit was found whose hint has not come, and how many had been heard by then.
    doubt: Option<(Instant, u64)>,
    /// When another client last changed what is followed, or someone began to wait for a change.
    last_activity: Option<Instant>,
    /// When the first read began that has not succeeded, and the latest failure since then.
    stall: Option<(Instant, Option<Failure>)>,
}

impl<'a> Reader<'a> {
    fn new(store: &'a Arc<Store>) -> Self {
        let mut reader = Self {
            store,
            followers: Vec::new(),
            listener: None,
            last_seen: None,
            is_quiet: false,
            doubt: None,
            last_activity: None,
            stall: None,
        };
        reader.start_listener();
        reader
    }

    /// Returns once there has been nothing to follow for a while.
    async fn serve(mut self, first: Follower, newcomers: &mut mpsc::Receiver<Follower>) {
        let (mut newcomer, mut is_rung) = (Some(first), false);
        loop {
            let arrivals = std::iter::from_fn(|| newcomers.try_recv().ok());
            self.admit(newcomer.take().into_iter().chain(arrivals));
            if self.followers.is_empty() {
                self.stall = None;
                newcomer = tokio::time::timeout(LINGER, newcomers.recv()).await.ok().flatten();
                match newcomer {
                    Some(_) => continue,
                    None => return,
                }
            }
            let began = Instant::now();
            let (store, since) = (self.store, self.stall.get_or_insert((began, None)).0);
            let read = tokio::select! {
                biased;
                () = stall_limit_reached(store, since) => {
                    let cause = self.stall.take().and_then(|(_, failure)| failure);
                    self.end_watches(&stall_error(store, cause));
                    continue;
                }
                read = self.read(is_rung) => read,
            };
            self.stall = None;
            let pause = match read {
                Ok(true) => self.pause(),
                Ok(false) => continue,
                Err(failure) if failure.is_transient() => {
                    tracing::debug!(%failure, "reading the change log failed");
                    self.stall = Some((since, Some(failure)));
                    RETRY.mul_f64(0.5 + fastrand::f64())
                }
                Err(failure) => {
                    self.end_watches(&failure.into());
                    continue;
                }
            };
            let rest = self.rest(began.elapsed());
            let rung = async {
                if !rest.is_zero() {
                    sleep(rest).await;
                }
                self.store.bell.due.notified().await;
            };
            let due = async {
                sleep(pause.max(rest)).await;
                self.store.pool.await_write(pause).await;
            };
            (newcomer, is_rung) = tokio::select! {
                Some(follower) = newcomers.recv() => (Some(follower), false),
                () = rung => (None, true),
                () = due => (None, false),
            };
        }
    }

    fn end_watches(&mut self, error: &Error) {
        for follower in self.followers.drain(..) {
            let _ = follower.queue.try_send(Err(error.clone()));
        }
    }

    /// Takes in new followers and lets go of those that were dropped.
    fn admit(&mut self, newcomers: impl Iterator<Item = Follower>) {
        let count = self.followers.len();
        self.followers.retain(|follower| !follower.queue.is_closed());
        let mut has_changed = self.followers.len() != count;
        for follower in newcomers {
            if follower.watch.urgent {
                self.last_activity = Some(Instant::now());
            }
            self.followers.push(follower);
            (has_changed, self.is_quiet) = (true, false);
        }
        if has_changed {
            self.store.bell.follow(self.followers.iter().map(|follower| &follower.watch.key));
        }
    }

    /// Reads one page for the followers that have room. Says whether it reached the end of the log.
    async fn read(&mut self, is_rung: bool) -> Result<bool, Failure> {
        let hints_heard = self.store.bell.hints_heard();
        let ready: Vec<usize> =
            (0..self.followers.len()).filter(|&index| self.followers[index].has_room()).collect();
        let followers = || ready.iter().map(|&index| &self.followers[index]);
        if ready.is_empty() {
            return Ok(true);
        }
        if self.is_quiet && !is_rung {
            let end = log::read_end(self.store).await?;
            if followers().all(|follower| follower.is_synced && follower.place == end) {
                self.note_end(end, hints_heard);
                return Ok(true);
            }
        }
        let places: BTreeSet<i64> = followers().map(|follower| follower.place.position).collect();
        let watches: Vec<&Watch> = followers().map(|follower| &follower.watch).collect();
        let page = log::read(self.store, &places, &watches).await?;
        self.deliver(&ready, &page);
        if let Some(end) = page.end {
            self.note_end(end, hints_heard);
        }
        Ok(page.end.is_some())
    }

    fn deliver(&mut self, ready: &[usize], page: &Page) {
        let mut shares = self.share_out(ready, page);
        let logged: HashMap<i64, Place> =
            page.events.iter().map(|event| (event.place.position, event.place)).collect();
        let last = page.events.last().map(|event| event.place);
        let Some(reach) = last.into_iter().chain(page.end).max_by_key(|place| place.position)
        else {
            return;
        };

        // Backwards, so that removing a follower moves none that is still to come.
        for &index in ready.iter().rev() {
            let follower = &mut self.followers[index];
            if page.end.is_none() && follower.place.position > reach.position {
                continue;
            }
            if logged.get(&follower.place.position) != Some(&follower.place) {
                let _ = follower.queue.try_send(Err(log::gap()));
                self.followers.swap_remove(index);
                continue;
            }
            let mut changes = shares.remove(&index).unwrap_or_default();
            follower.place = reach;
            if page.end.is_some() && !std::mem::replace(&mut follower.is_synced, true) {
                changes.push(Change::Synced);
            }
            if !changes.is_empty() {
                // It had room before the read, and only this task sends.
                let _ = follower.queue.try_send(Ok(changes));
            }
        }
    }

    /// The changes in a page that are news to each follower.
    fn share_out(&mut self, ready: &[usize], page: &Page) -> HashMap<usize, Vec<Change>> {
        let mut by_key: HashMap<&Key, Vec<usize>> = HashMap::new();
        for &index in ready {
            by_key.entry(&self.followers[index].watch.key).or_default().push(index);
        }
        let mut shares: HashMap<usize, Vec<Change>> = HashMap::new();
        for event in &page.events {
            let (change, key) = match &event.change {
                Some(change @ Change::Put(entry)) => (change, &entry.key),
                Some(change @ Change::Delete(key)) => (change, key),
                _ => continue,
            };
            let starts = std::iter::successors(Some(key.clone()), Key::parent);
            for &index in starts.filter_map(|start| by_key.get(&start)).flatten() {
                let Follower { watch, place, .. } = &self.followers[index];
                if event.place.position > place.position && watch.covers(key) {
                    shares.entry(index).or_default().push(change.clone());
                    if !event.is_own {
                        self.last_activity = Some(Instant::now());
                    }
                }
            }
        }
        shares
    }

    /// Every commit sends a hint. A listener that hears none while the log grows is replaced.
    fn note_end(&mut self, end: Place, heard_before: u64) {
        let heard = self.store.bell.hints_heard();
        let previous = self.last_seen.replace((end, heard_before));
        self.is_quiet = previous.is_some_and(|(place, _)| place == end);
        match self.doubt {
            _ if !self.store.bell.is_listening() => self.doubt = None,
            Some((_, count)) if count != heard => self.doubt = None,
            Some((since, _)) if since.elapsed() >= HINT_DELAY => {
                self.doubt = None;
                self.start_listener();
            }
            None if !self.is_quiet && previous.is_some_and(|(_, count)| count == heard) => {
                self.doubt = Some((Instant::now(), heard));
            }
            _ => {}
        }
        // What was committed before the listener started has no hint to wait for.
        if !self.store.bell.is_listening() {
            self.last_seen = Some((end, u64::MAX));
        }
    }

    fn start_listener(&mut self) {
        if self.store.options.wake_up == WakeUp::Listen {
            let task = tokio::spawn(wake_up::listen(self.store.clone()));
            self.listener = Some(AbortOnDropHandle::new(task));
        }
    }

    /// How long not to read at all, after a read that took this long. On a busy database, readers
    /// that fetch each change by itself would take the time that the writers need.
    fn rest(&self, read: Duration) -> Duration {
        let is_awaited = self.followers.iter().any(|follower| follower.watch.urgent);
        if read < BUSY_READ || is_awaited { Duration::ZERO } else { (read * 8).min(LONGEST_REST) }
    }

    /// How long to wait for a ring before looking anyway. Without hints, that is a fraction of the
    /// time since the last activity, so a poll adds little to the delay that there already was.
    fn pause(&self) -> Duration {
        let options = &self.store.options;
        let before_trimming = options.log_retention / 3;
        let slowest = match options.wake_up {
            _ if self.doubt.is_some() => return HINT_DELAY.min(before_trimming),
            _ if self.store.bell.is_listening() => return SAFETY_POLL.min(before_trimming),
            WakeUp::Poll(interval) => interval.min(before_trimming),
            WakeUp::Listen => options.poll_interval.min(before_trimming),
        };
        let calm = self.last_activity.map_or(Duration::MAX, |at| at.elapsed());
        let pause = match self.followers.iter().any(|follower| follower.watch.urgent) {
            true => (calm / 16).min(SLOWEST_URGENT_POLL),
            false => calm / 4,
        };
        pause.max(FASTEST_POLL).min(slowest)
    }
}

/// Completes once heartbeats have succeeded without a break for [`STALL_LIMIT`] after `since`.
///
/// Time in which heartbeats fail does not count. The client reports such an outage itself, and
/// after a short one the watches go on from where they were.
async fn stall_limit_reached(store: &Store, since: Instant) {
    loop {
        let stalled = since.elapsed().min(store.contact.unbroken_for().unwrap_or_default());
        if stalled >= STALL_LIMIT {
            return;
        }
        sleep(STALL_LIMIT - stalled).await;
    }
}

fn stall_error(store: &Store, cause: Option<Failure>) -> Error {
    let table = &store.names.events;
    let message = format!("the change log ({table}) could not be read for {STALL_LIMIT:?}");
    let cause = cause.map_or_else(|| "the database did not answer".to_owned(), |it| it.to_string());
    Error::new(ErrorKind::Unavailable, message).with_source(cause)
}
