//! The task that reads the change log for a session, and delivers the events to all its watches.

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
        log::{self, Cursor, Page},
        wake_up,
    },
    connect::failure::Failure,
    context::session_context::SessionContext,
    sql::dialect::WakeUpMode,
};

/// How often the reader polls while hints arrive, in case one was lost.
const SAFETY_POLL: Duration = Duration::from_secs(5);
/// How long after a commit was read its hint may still arrive. After that, the listener is
/// replaced.
const HINT_DELAY: Duration = Duration::from_secs(1);
const FASTEST_POLL: Duration = Duration::from_millis(2);
/// The slowest poll while someone is blocked on a change.
const SLOWEST_URGENT_POLL: Duration = Duration::from_millis(50);
/// A read that takes longer shows that the database or this process is busy.
const BUSY_READ: Duration = Duration::from_millis(2);
const LONGEST_COOLDOWN: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(200);
/// How long reading may fail or wait, while heartbeats succeed, before the watches end with an
/// error. It is longer than the limit on lock waits, so that the error can name that cause.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// How long the listener stays connected when there is no watch. Each wait for a lock opens a short
/// watch, and should not need a new connection.
const LINGER: Duration = Duration::from_secs(5);

/// A watch, and the cursor up to which it has received the log.
pub(crate) struct Watcher {
    watch: Watch,
    cursor: Cursor,
    is_synced: bool,
    queue: mpsc::Sender<Result<Vec<Change>>>,
}

impl Watcher {
    pub fn new(watch: Watch, cursor: Cursor, queue: mpsc::Sender<Result<Vec<Change>>>) -> Self {
        Self { watch, cursor, is_synced: false, queue }
    }

    fn has_room(&self) -> bool {
        self.queue.capacity() > 0
    }
}

pub(crate) async fn run(context: Arc<SessionContext>, mut new_watchers: mpsc::Receiver<Watcher>) {
    while let Some(first) = new_watchers.recv().await {
        LogReader::new(&context).serve(first, &mut new_watchers).await;
        context.wake_up.set_watched_keys([]);
    }
}

struct LogReader<'a> {
    context: &'a Arc<SessionContext>,
    watchers: Vec<Watcher>,
    listener: Option<AbortOnDropHandle<()>>,
    /// The end of the log at the last read, and how many hints had been heard before that read.
    last_seen: Option<(Cursor, u64)>,
    /// Whether the log had not grown at the last read.
    is_quiet: bool,
    /// Set while a commit was read whose hint has not arrived: when it was read, and how many hints
    /// had arrived by then.
    missing_hint: Option<(Instant, u64)>,
    /// When another client last changed what is followed, or someone began to wait for a change.
    last_activity: Option<Instant>,
    /// When the first read began that has not succeeded, and the latest failure since then.
    stall: Option<(Instant, Option<Failure>)>,
}

impl<'a> LogReader<'a> {
    fn new(context: &'a Arc<SessionContext>) -> Self {
        let mut reader = Self {
            context,
            watchers: Vec::new(),
            listener: None,
            last_seen: None,
            is_quiet: false,
            missing_hint: None,
            last_activity: None,
            stall: None,
        };
        reader.start_listener();
        reader
    }

    /// Returns when there has been no watch for [`LINGER`].
    async fn serve(mut self, first: Watcher, new_watchers: &mut mpsc::Receiver<Watcher>) {
        let (mut new_watcher, mut is_woken) = (Some(first), false);
        loop {
            let arrivals = std::iter::from_fn(|| new_watchers.try_recv().ok());
            self.admit(new_watcher.take().into_iter().chain(arrivals));
            if self.watchers.is_empty() {
                self.stall = None;
                new_watcher =
                    tokio::time::timeout(LINGER, new_watchers.recv()).await.ok().flatten();
                match new_watcher {
                    Some(_) => continue,
                    None => return,
                }
            }
            let began = Instant::now();
            let (context, since) = (self.context, self.stall.get_or_insert((began, None)).0);
            let read = tokio::select! {
                biased;
                () = stall_limit_reached(context, since) => {
                    let cause = self.stall.take().and_then(|(_, failure)| failure);
                    self.end_watches(&stall_error(context, cause));
                    continue;
                }
                read = self.read(is_woken) => read,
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
            let cooldown = self.cooldown(began.elapsed());
            let woken = async {
                if !cooldown.is_zero() {
                    sleep(cooldown).await;
                }
                self.context.wake_up.due.notified().await;
            };
            let due = async {
                sleep(pause.max(cooldown)).await;
                self.context.pool.await_write(pause).await;
            };
            (new_watcher, is_woken) = tokio::select! {
                Some(watcher) = new_watchers.recv() => (Some(watcher), false),
                () = woken => (None, true),
                () = due => (None, false),
            };
        }
    }

    fn end_watches(&mut self, error: &Error) {
        for watcher in self.watchers.drain(..) {
            let _ = watcher.queue.try_send(Err(error.clone()));
        }
    }

    /// Adds new watchers, and removes those whose stream was dropped.
    fn admit(&mut self, new_watchers: impl Iterator<Item = Watcher>) {
        let count = self.watchers.len();
        self.watchers.retain(|watcher| !watcher.queue.is_closed());
        let mut has_changed = self.watchers.len() != count;
        for watcher in new_watchers {
            if watcher.watch.urgent {
                self.last_activity = Some(Instant::now());
            }
            self.watchers.push(watcher);
            (has_changed, self.is_quiet) = (true, false);
        }
        if has_changed {
            self.context
                .wake_up
                .set_watched_keys(self.watchers.iter().map(|watcher| &watcher.watch.key));
        }
    }

    /// Reads one page for the watchers whose queue has room. Returns whether it reached the end of
    /// the log.
    async fn read(&mut self, is_woken: bool) -> Result<bool, Failure> {
        let hints_heard = self.context.wake_up.hints_heard();
        let ready: Vec<usize> =
            (0..self.watchers.len()).filter(|&index| self.watchers[index].has_room()).collect();
        let watchers = || ready.iter().map(|&index| &self.watchers[index]);
        if ready.is_empty() {
            return Ok(true);
        }
        if self.is_quiet && !is_woken {
            let end = log::read_end(self.context).await?;
            if watchers().all(|watcher| watcher.is_synced && watcher.cursor == end) {
                self.note_end(end, hints_heard);
                return Ok(true);
            }
        }
        let positions: BTreeSet<i64> = watchers().map(|watcher| watcher.cursor.position).collect();
        let watches: Vec<&Watch> = watchers().map(|watcher| &watcher.watch).collect();
        let page = log::read(self.context, &positions, &watches).await?;
        self.deliver(&ready, &page);
        if let Some(end) = page.end {
            self.note_end(end, hints_heard);
        }
        Ok(page.end.is_some())
    }

    fn deliver(&mut self, ready: &[usize], page: &Page) {
        let mut changes_for = self.changes_by_watcher(ready, page);
        let logged: HashMap<i64, Cursor> =
            page.events.iter().map(|event| (event.cursor.position, event.cursor)).collect();
        let last = page.events.last().map(|event| event.cursor);
        let Some(page_end) = last.into_iter().chain(page.end).max_by_key(|cursor| cursor.position)
        else {
            return;
        };

        // Go backwards, so that removing a watcher does not move one that has yet to be handled.
        for &index in ready.iter().rev() {
            let watcher = &mut self.watchers[index];
            if page.end.is_none() && watcher.cursor.position > page_end.position {
                continue;
            }
            if logged.get(&watcher.cursor.position) != Some(&watcher.cursor) {
                let _ = watcher.queue.try_send(Err(log::gap()));
                self.watchers.swap_remove(index);
                continue;
            }
            let mut changes = changes_for.remove(&index).unwrap_or_default();
            watcher.cursor = page_end;
            if page.end.is_some() && !std::mem::replace(&mut watcher.is_synced, true) {
                changes.push(Change::Synced);
            }
            if !changes.is_empty() {
                // It had room before the read, and only this task sends.
                let _ = watcher.queue.try_send(Ok(changes));
            }
        }
    }

    /// The changes in a page that each watcher has not yet received, by its index.
    fn changes_by_watcher(&mut self, ready: &[usize], page: &Page) -> HashMap<usize, Vec<Change>> {
        let mut by_key: HashMap<&Key, Vec<usize>> = HashMap::new();
        for &index in ready {
            by_key.entry(&self.watchers[index].watch.key).or_default().push(index);
        }
        let mut changes_for: HashMap<usize, Vec<Change>> = HashMap::new();
        for event in &page.events {
            let (change, key) = match &event.change {
                Some(change @ Change::Put(entry)) => (change, &entry.key),
                Some(change @ Change::Delete(key)) => (change, key),
                _ => continue,
            };
            let starts = std::iter::successors(Some(key.clone()), Key::parent);
            for &index in starts.filter_map(|start| by_key.get(&start)).flatten() {
                let Watcher { watch, cursor, .. } = &self.watchers[index];
                if event.cursor.position > cursor.position && watch.covers(key) {
                    changes_for.entry(index).or_default().push(change.clone());
                    if !event.is_own {
                        self.last_activity = Some(Instant::now());
                    }
                }
            }
        }
        changes_for
    }

    /// Records the end of the log. Every commit sends a hint, so a listener that receives none
    /// while the log grows is replaced.
    fn note_end(&mut self, end: Cursor, heard_before: u64) {
        let heard = self.context.wake_up.hints_heard();
        let previous = self.last_seen.replace((end, heard_before));
        self.is_quiet = previous.is_some_and(|(cursor, _)| cursor == end);
        match self.missing_hint {
            _ if !self.context.wake_up.is_listening() => self.missing_hint = None,
            Some((_, count)) if count != heard => self.missing_hint = None,
            Some((since, _)) if since.elapsed() >= HINT_DELAY => {
                self.missing_hint = None;
                self.start_listener();
            }
            None if !self.is_quiet && previous.is_some_and(|(_, count)| count == heard) => {
                self.missing_hint = Some((Instant::now(), heard));
            }
            _ => {}
        }
        // What was committed before the listener started has no hint to wait for.
        if !self.context.wake_up.is_listening() {
            self.last_seen = Some((end, u64::MAX));
        }
    }

    fn start_listener(&mut self) {
        if self.context.options.wake_up == WakeUpMode::Listen {
            let task = tokio::spawn(wake_up::listen(self.context.clone()));
            self.listener = Some(AbortOnDropHandle::new(task));
        }
    }

    /// The least time until the next read, after a read that took this long. On a busy database,
    /// readers that fetch each change separately would slow the writers down.
    fn cooldown(&self, read: Duration) -> Duration {
        let is_awaited = self.watchers.iter().any(|watcher| watcher.watch.urgent);
        if read < BUSY_READ || is_awaited {
            Duration::ZERO
        } else {
            (read * 8).min(LONGEST_COOLDOWN)
        }
    }

    /// How long to wait for a wake-up before polling. Without hints, this is a fraction of the time
    /// since the last activity, so changes in quick succession are seen quickly and an idle client
    /// polls rarely.
    fn pause(&self) -> Duration {
        let options = &self.context.options;
        let before_trimming = options.log_retention / 3;
        let slowest = match options.wake_up {
            _ if self.missing_hint.is_some() => return HINT_DELAY.min(before_trimming),
            _ if self.context.wake_up.is_listening() => return SAFETY_POLL.min(before_trimming),
            WakeUpMode::Poll(interval) => interval.min(before_trimming),
            WakeUpMode::Listen => options.poll_interval.min(before_trimming),
        };
        let idle_for = self.last_activity.map_or(Duration::MAX, |at| at.elapsed());
        let pause = match self.watchers.iter().any(|watcher| watcher.watch.urgent) {
            true => (idle_for / 16).min(SLOWEST_URGENT_POLL),
            false => idle_for / 4,
        };
        pause.max(FASTEST_POLL).min(slowest)
    }
}

/// Completes once heartbeats have succeeded without a break for [`STALL_LIMIT`] after `since`.
///
/// Time in which heartbeats fail does not count. The client reports such an outage itself, and
/// after a short one the watches go on from where they were.
async fn stall_limit_reached(context: &SessionContext, since: Instant) {
    loop {
        let stalled = since.elapsed().min(context.contact.unbroken_for().unwrap_or_default());
        if stalled >= STALL_LIMIT {
            return;
        }
        sleep(STALL_LIMIT - stalled).await;
    }
}

fn stall_error(context: &SessionContext, cause: Option<Failure>) -> Error {
    let table = &context.names.events;
    let message = format!("the change log ({table}) could not be read for {STALL_LIMIT:?}");
    let cause = cause.map_or_else(|| "the database did not answer".to_owned(), |it| it.to_string());
    Error::new(ErrorKind::Unavailable, message).with_source(cause)
}
