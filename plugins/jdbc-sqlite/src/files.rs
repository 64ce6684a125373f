//! Notices that the database or its side files were removed or replaced.
//!
//! SQLite goes on using the files that it opened, while a new process gets new ones. The files are
//! only ever looked up by name here: closing a descriptor of one would drop SQLite's locks on it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rollkeep_jdbc::{Failure, Fault};
use tokio::time::{Instant, sleep};

/// How long a new session waits for old connections to close, if their side files were removed.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(1);

/// The files of every session in this process.
static SESSIONS: Mutex<Vec<Weak<Files>>> = Mutex::new(Vec::new());
/// Until when a database that was removed under a session is not made again. The session that would
/// make it is a new one, so no session can remember this.
static REMOVED: Mutex<BTreeMap<PathBuf, Instant>> = Mutex::new(BTreeMap::new());

/// The files that one session uses.
pub(crate) struct Files {
    pub path: PathBuf,
    /// Whether the session only reads, apart from expiring other sessions.
    pub only_reads: bool,
    session_timeout: Duration,
    /// The names of the side files, and what the three names led to when the session opened.
    opened: OnceLock<(SideFiles, Identity)>,
    are_replaced: AtomicBool,
    connections: AtomicUsize,
}

/// Counts as one of a session's connections until it is dropped.
pub(crate) struct OpenConnection(Arc<Files>);

pub(crate) struct SideFiles {
    pub log: PathBuf,
    index: PathBuf,
}

struct Identity {
    database: Option<FileId>,
    log: Option<FileId>,
    index: Option<FileId>,
}

/// A device and an inode. No other file can get them while this one is open.
pub(crate) type FileId = (u64, u64);

impl Files {
    pub fn new(path: PathBuf, only_reads: bool, session_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            path,
            only_reads,
            session_timeout,
            opened: OnceLock::new(),
            are_replaced: AtomicBool::new(false),
            connections: AtomicUsize::new(0),
        })
    }

    /// Fails if a new session must not open the files yet. It first waits for closing connections.
    pub async fn check_before_opening(&self) -> Result<(), Failure> {
        // The last connection to close removes the side files just before it stops counting as
        // open. That is no reason to fail, so such a connection gets time to finish.
        let deadline = Instant::now() + CLOSING_TIMEOUT;
        loop {
            if self.was_removed_recently() {
                let cause = "the file was removed, and is not made again until a session timeout \
                             has passed";
                return Err(Failure::new(Fault::ConnectionLost, cause));
            }
            if !self.has_replaced_side_files_open() {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let cause = "this process still has side files open that were removed or replaced";
                return Err(Failure::new(Fault::Busy, cause));
            }
            sleep(Duration::from_millis(2)).await;
        }
    }

    fn was_removed_recently(&self) -> bool {
        let is_empty = !fs::metadata(&self.path).is_ok_and(|file| file.len() > 0);
        let mut removed = REMOVED.lock();
        removed.retain(|_, until| *until > Instant::now());
        is_empty && removed.contains_key(&self.path)
    }

    /// A process's connections to one database share its index, even if that was removed.
    fn has_replaced_side_files_open(&self) -> bool {
        let now = Identity::of(&self.path, &SideFiles::of(&self.path));
        let is_stale = |other: Arc<Self>| {
            let is_open = other.connections.load(Ordering::Acquire) > 0;
            let opened = other.opened.get().filter(|_| is_open);
            opened.is_some_and(|(_, it)| it.database == now.database && it.is_replaced_by(&now))
        };
        SESSIONS.lock().iter().filter_map(Weak::upgrade).any(is_stale)
    }

    /// Notes which files a connection has just opened. It must stay open from now on, because the
    /// last connection to close removes the side files. A read-only session may find a database
    /// that is not in WAL mode, and then has no side files open.
    pub fn note_opened(self: &Arc<Self>, has_side_files: bool) {
        let side_files = SideFiles::of(&self.path);
        let mut identity = Identity::of(&self.path, &side_files);
        if !has_side_files {
            (identity.log, identity.index) = (None, None);
        }
        let _ = self.opened.set((side_files, identity));
        let mut sessions = SESSIONS.lock();
        sessions.retain(|files| files.strong_count() > 0);
        sessions.push(Arc::downgrade(self));
    }

    pub fn were_opened(&self) -> bool {
        self.opened.get().is_some()
    }

    pub fn count_connection(self: &Arc<Self>) -> OpenConnection {
        self.connections.fetch_add(1, Ordering::AcqRel);
        OpenConnection(self.clone())
    }

    /// Fails if the names no longer lead to the files that the session opened.
    pub fn check(&self) -> Result<(), Failure> {
        let has_changed = self
            .opened
            .get()
            .is_some_and(|(side, opened)| opened.is_replaced_by(&Identity::of(&self.path, side)));
        if has_changed && !self.are_replaced.swap(true, Ordering::Relaxed) {
            REMOVED.lock().insert(self.path.clone(), Instant::now() + self.session_timeout);
            tracing::warn!(
                path = ?self.path,
                "the database or its -wal or -shm file was removed or replaced, so the session \
                 and its locks are given up: recent writes may be lost, and fencing tokens can \
                 repeat"
            );
        }
        self.last_check()
    }

    /// Fails if an earlier [`check`](Self::check) did.
    pub fn last_check(&self) -> Result<(), Failure> {
        if self.are_replaced.load(Ordering::Relaxed) {
            let cause = format!("{:?}, or its -wal or -shm file", self.path);
            return Err(Failure::new(Fault::Replaced, cause));
        }
        Ok(())
    }

    /// Whether the session's log should be moved into the database that it belongs to. A removed
    /// log would otherwise be lost, and one that is left beside another database would corrupt it.
    /// But once another process has started a log for the same database, only that one is valid.
    pub fn needs_checkpoint(&self) -> bool {
        self.opened.get().is_some_and(|(side_files, opened)| {
            let now = Identity::of(&self.path, side_files);
            now.database != opened.database || now.log.is_none()
        })
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Ordering::AcqRel);
    }
}

impl SideFiles {
    /// SQLite puts them beside the file that a symbolic link leads to.
    pub fn of(database: &Path) -> Self {
        let real = fs::canonicalize(database).unwrap_or_else(|_| database.to_owned());
        let with_suffix = |suffix| {
            let mut name = real.clone().into_os_string();
            name.push(suffix);
            PathBuf::from(name)
        };
        Self { log: with_suffix("-wal"), index: with_suffix("-shm") }
    }
}

impl Identity {
    fn of(database: &Path, SideFiles { log, index }: &SideFiles) -> Self {
        Self { database: file_id(database), log: file_id(log), index: file_id(index) }
    }

    /// Whether one of these files is gone or is another file now.
    fn is_replaced_by(&self, now: &Self) -> bool {
        let pairs = [(self.database, now.database), (self.log, now.log), (self.index, now.index)];
        pairs.iter().any(|(before, now)| before.is_some() && before != now)
    }
}

#[cfg(unix)]
pub(crate) fn file_id(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody remove or replace a file that SQLite has open.
#[cfg(not(unix))]
pub(crate) fn file_id(path: &Path) -> Option<FileId> {
    path.exists().then_some((0, 0))
}
