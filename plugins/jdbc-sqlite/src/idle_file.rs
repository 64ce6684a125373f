//! Reads a database that no writer has open, without creating its side files.
//!
//! SQLite normally creates the side files even to read. A reader that may not write either cannot
//! create them, or leaves files behind that the database's owner cannot write to. But while the log
//! is empty, the database file has everything. So it is opened as immutable, which uses no side file
//! and no lock, and each script checks that the files have not changed.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use rollkeep_api::async_trait;
use rollkeep_jdbc::{Connection, Failure, Fault, SqlxConnection, StatementResult};
use sqlx::sqlite::SqliteConnectOptions;

use crate::{
    files::{FileId, SideFiles, file_id},
    wire::SqliteWire,
};

/// A connection that fails as lost once the database is written to. The next one then sees the
/// writes.
pub(crate) struct IdleFileConnection {
    inner: SqlxConnection<SqliteWire>,
    file: IdleFile,
}

/// A database whose log was empty or missing.
pub(crate) struct IdleFile {
    path: PathBuf,
    log: PathBuf,
    state: FileState,
}

/// A file's identity, length and time of last change.
type FileState = (FileId, u64, SystemTime);

impl IdleFile {
    /// `None` if the database is missing, or has writes in its log.
    pub fn find(path: &Path) -> Option<Self> {
        let log = SideFiles::of(path).log;
        Some(Self { state: idle_state(path, &log)?, path: path.to_owned(), log })
    }

    pub async fn open(self) -> Result<IdleFileConnection, Failure> {
        let options =
            SqliteConnectOptions::new().filename(&self.path).read_only(true).immutable(true);
        Ok(IdleFileConnection { inner: SqlxConnection::open(options).await?, file: self })
    }

    fn check(&self) -> Result<(), Failure> {
        if idle_state(&self.path, &self.log) == Some(self.state) {
            return Ok(());
        }
        Err(Failure::new(Fault::ConnectionLost, "the file has changed, and must be opened again"))
    }
}

#[async_trait]
impl Connection for IdleFileConnection {
    async fn run(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        self.file.check()?;
        let result = self.inner.run(script, results).await;
        self.file.check().and(result)
    }

    async fn close(self: Box<Self>) {
        Box::new(self.inner).close().await;
    }
}

/// Whether this process may write to the database, and create files beside it.
///
/// It must not open the file to find out: closing it again would drop SQLite's locks on it.
pub(crate) fn is_writable(database: &Path) -> bool {
    let real = fs::canonicalize(database).unwrap_or_else(|_| database.to_owned());
    may_write(&real) && real.parent().is_some_and(may_write)
}

#[cfg(unix)]
fn may_write(path: &Path) -> bool {
    use rustix::fs::{Access, AtFlags, CWD, accessat};
    accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).is_ok()
}

#[cfg(not(unix))]
fn may_write(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.is_dir() || !it.permissions().readonly())
}

/// The log is looked at first. A writer that closes moves its log into the database before it
/// removes the log, so one of the two shows its writes.
fn idle_state(database: &Path, log: &Path) -> Option<FileState> {
    if fs::metadata(log).is_ok_and(|log| log.len() > 0) {
        return None;
    }
    let file = fs::metadata(database).ok()?;
    Some((file_id(database)?, file.len(), file.modified().ok()?))
}
