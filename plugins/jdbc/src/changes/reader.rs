//! The task that reads the change log for a session, and delivers the events to all its watches.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rollkeep_api::{Change, Error, ErrorKind, Result, Watch};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use crate::{
    changes::{
        log::{self, Cursor},
        schedule::{LINGER, Schedule},
        watchers::{NewWatcher, Watchers},
    },
    connect::failure::Failure,
    context::session_context::SessionContext,
};

/// How many pages are queued for one watch. When the queue is full, the watch falls behind and
/// catches up from the log later.
const QUEUED_PAGES: usize = 8;
const QUEUED_WATCHERS: usize = 1024;
/// How long after a change was read its hint may still arrive. After that, the listener is
/// restarted.
const HINT_DELAY: Duration = Duration::from_secs(1);
/// A read that takes longer shows that the database or this process is busy.
const BUSY_READ: Duration = Duration::from_millis(2);
const LONGEST_COOLDOWN: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(200);
/// How long reading may fail or wait, while heartbeats succeed, before the watches end with an
/// error. It is longer than the limit on lock waits, so that the error can name that cause.
const STALL_LIMIT: Duration = Duration::from_secs(10);

/// The way by which watches reach a session's reader.
pub(crate) struct ReaderHandle {
    new_watchers: mpsc::Sender<NewWatcher>,
    /// The watchers whose streams were dropped since the reader last looked.
    dropped: Arc<Mutex<Vec<u64>>>,
    next_id: AtomicU64,
}

/// The changes that the reader has for one watch.
pub(crate) struct WatchQueue {
    id: u64,
    pages: mpsc::Receiver<Result<Vec<Change>>>,
    dropped: Arc<Mutex<Vec<u64>>>,
}

/// Returns a handle, and the task that serves it.
pub(crate) fn start(context: Arc<SessionContext>) -> (ReaderHandle, impl Future<Output = ()>) {
    let (new_watchers, mut arrivals) = mpsc::channel(QUEUED_WATCHERS);
    let handle = ReaderHandle { new_watchers, dropped: Arc::default(), next_id: AtomicU64::new(0) };
    let dropped = handle.dropped.clone();
    let task = async move {
        while let Some(first) = arrivals.recv().await {
            LogReader::new(&context, &dropped).serve(first, &mut arrivals).await;
        }
    };
    (handle, task)
}

impl ReaderHandle {
    /// Has the reader deliver the changes after `cursor`. `None` if the session has ended.
    pub async fn follow(&self, watch: Watch, cursor: Cursor) -> Option<WatchQueue> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (queue, pages) = mpsc::channel(QUEUED_PAGES);
        self.new_watchers.send(NewWatcher { id, watch, cursor, queue }).await.ok()?;
        Some(WatchQueue { id, pages, dropped: self.dropped.clone() })
    }
}

impl WatchQueue {
    pub async fn next(&mut self, context: &SessionContext) -> Option<Result<Vec<Change>>> {
        let page = self.pages.recv().await;
        // The reader skips a watch whose queue is full, so wake it now that there is room.
        if self.pages.len() + 1 >= QUEUED_PAGES {
            context.wake_up.due.notify_one();
        }
        page
    }
}

impl Drop for WatchQueue {
    fn drop(&mut self) {
        // If the reader has not added the watcher yet, it sees that the queue is closed.
        self.pages.close();
        self.dropped.lock().push(self.id);
    }
}

/// How far one read has got.
enum Progress {
    AtEnd,
    /// More of the log is left.
    Behind,
    /// So many bytes are left, and the part that was read had no change of another session for any
    /// watch.
    Skipped(i64),
}

struct LogReader<'a> {
    context: &'a SessionContext,
    dropped: &'a Mutex<Vec<u64>>,
    watchers: Watchers<'a>,
    schedule: Schedule<'a>,
    /// The end of the log at the last read.
    last_end: Option<Cursor>,
    /// Whether the log had not grown at the last read.
    is_quiet: bool,
    /// How many hints had been heard before the last read, if every change since should have one.
    hints_before: Option<u64>,
    /// Set while a change was read whose hint has not arrived: when it was read, and how many hints
    /// had arrived by then.
    missing_hint: Option<(Instant, u64)>,
    /// When the first read began that has not succeeded, and the latest failure since then.
    stall: Option<(Instant, Option<Failure>)>,
}

impl<'a> LogReader<'a> {
    fn new(context: &'a SessionContext, dropped: &'a Mutex<Vec<u64>>) -> Self {
        Self {
            context,
            dropped,
            watchers: Watchers::new(&context.wake_up),
            schedule: Schedule::new(context),
            last_end: None,
            is_quiet: false,
            hints_before: None,
            missing_hint: None,
            stall: None,
        }
    }

    /// Returns when there has been no watch for [`LINGER`].
    async fn serve(mut self, first: NewWatcher, new_watchers: &mut mpsc::Receiver<NewWatcher>) {
        let (mut new_watcher, mut is_woken) = (Some(first), false);
        loop {
            let arrivals = std::iter::from_fn(|| new_watchers.try_recv().ok());
            self.admit(new_watcher.take().into_iter().chain(arrivals));
            if self.watchers.is_empty() {
                self.stall = None;
                new_watcher = timeout(LINGER, new_watchers.recv()).await.ok().flatten();
                match new_watcher {
                    Some(_) => continue,
                    None => return,
                }
            }
            let (began, hints_heard) = (Instant::now(), self.context.wake_up.hints_heard());
            let (context, since) = (self.context, self.stall.get_or_insert((began, None)).0);
            let read = tokio::select! {
                biased;
                () = stall_limit_reached(context, since) => {
                    let cause = self.stall.take().and_then(|(_, failure)| failure);
                    self.watchers.end_all(&stall_error(context, cause));
                    continue;
                }
                read = self.read(is_woken) => read,
            };
            self.stall = None;
            let is_behind = matches!(read, Ok(Progress::Skipped(_)));
            let pause = match read {
                Ok(Progress::AtEnd) => self.pause(hints_heard),
                Ok(Progress::Skipped(unread)) if !is_woken => {
                    self.schedule.rest(began.elapsed(), unread)
                }
                Ok(Progress::Skipped(_) | Progress::Behind) => continue,
                Err(failure) if failure.is_transient() => {
                    tracing::debug!(%failure, "reading the change log failed");
                    self.stall = Some((since, Some(failure)));
                    RETRY.mul_f64(0.5 + fastrand::f64())
                }
                Err(failure) => {
                    self.watchers.end_all(&failure.into());
                    continue;
                }
            };
            let cooldown = if is_behind { Duration::ZERO } else { self.cooldown(began.elapsed()) };
            let woken = async {
                if !cooldown.is_zero() {
                    sleep(cooldown).await;
                }
                context.wake_up.due.notified().await;
            };
            let due = async {
                sleep(pause.max(cooldown)).await;
                context.pool.await_idle(pause).await;
            };
            (new_watcher, is_woken) = tokio::select! {
                Some(watcher) = new_watchers.recv() => (Some(watcher), false),
                () = woken => (None, true),
                () = due => (None, false),
            };
        }
    }

    /// Removes the watchers whose stream was dropped, and then adds new ones. In that order, a queue
    /// is measured afresh for a waiter that has come back to it.
    fn admit(&mut self, new_watchers: impl Iterator<Item = NewWatcher>) {
        let dropped = std::mem::take(&mut *self.dropped.lock());
        dropped.into_iter().for_each(|id| self.watchers.remove(id));
        new_watchers.for_each(|watcher| self.watchers.add(watcher));
    }

    /// Reads one page for the watchers whose queue has room.
    async fn read(&mut self, is_woken: bool) -> Result<Progress, Failure> {
        let (context, readers) = (self.context, self.watchers.readers());
        if readers.cursors.is_empty() {
            return Ok(Progress::AtEnd);
        }
        // A reader that polls often and usually finds nothing tries a cheaper query first.
        let is_likely_current = self.is_quiet && !is_woken && self.hints_before.is_none();
        if is_likely_current
            && readers.are_up_to_date()
            && readers.are_at(log::read_end(context).await?)
        {
            return Ok(Progress::AtEnd);
        }
        let filter = log::filter(context, &self.watchers.filter, self.watchers.queues_to_measure());
        // Nobody waits for this read if it is only a poll for subscriptions that are in sync.
        let can_wait = !is_woken && readers.are_up_to_date() && self.watchers.queues.is_empty();
        let span = self.schedule.span().filter(|_| can_wait);
        let page = log::read(context, &readers.cursors, &filter, span).await?;
        let delivered = self.watchers.deliver(&readers, &page);
        self.schedule.note_commits(delivered.commits.len());
        let heard = context.wake_up.hints_heard();
        if delivered.has_changes && self.hints_before == Some(heard) {
            self.missing_hint.get_or_insert((Instant::now(), heard));
        }
        if page.end.is_some() {
            self.is_quiet = std::mem::replace(&mut self.last_end, page.end) == page.end;
        }
        Ok(match page.end {
            Some(_) => Progress::AtEnd,
            None if span.is_some() && !delivered.has_changes => Progress::Skipped(page.unread),
            None => Progress::Behind,
        })
    }

    /// How long to wait for a wake-up before polling. This also restarts a listener that has missed
    /// a hint. `heard_before` is how many hints had been heard before the last read.
    fn pause(&mut self, heard_before: u64) -> Duration {
        let (wake_up, plan) = (&self.context.wake_up, self.schedule.plan(&self.watchers));
        self.hints_before = plan.expects_hints.then_some(heard_before);
        self.missing_hint
            .take_if(|(_, heard)| !plan.expects_hints || *heard != wake_up.hints_heard());
        if self.missing_hint.take_if(|(since, _)| since.elapsed() >= HINT_DELAY).is_some() {
            wake_up.hints_are_missing.notify_waiters();
        }
        if self.missing_hint.is_some() { plan.pause.min(HINT_DELAY) } else { plan.pause }
    }

    /// The least time until the next read, after a read that took this long. On a busy database,
    /// readers that fetch each change separately would slow the writers down.
    fn cooldown(&self, read: Duration) -> Duration {
        if read < BUSY_READ || !self.watchers.queues.is_empty() {
            Duration::ZERO
        } else {
            (read * 8).min(LONGEST_COOLDOWN)
        }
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
