//! One session's connections to a file.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;
use rollkeep_api::{Origin, Result, Setting, Settings, async_trait};
use rollkeep_jdbc::{Connection, Database, Dialect, Driver, Failure, Fault, StatementResult};

use crate::{
    connection::{FileConnection, LastToClose, OpenMode, Turn},
    dialect::DIALECT,
    files::Files,
    idle_file::{self, IdleFile},
    location::FileLocation,
};

pub(crate) struct Sqlite;

impl Driver for Sqlite {
    const NAME: &'static str = "jdbc-sqlite";
    const ALIASES: &'static [&'static str] = &["sqlite"];
    const SCHEMES: &'static [&'static str] = &["sqlite"];
    const DIALECT: &'static Dialect = &DIALECT;

    fn database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        Ok(Arc::new(File::new(settings, false)?))
    }

    fn read_only_database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        Ok(Arc::new(File::new(settings, true)?))
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        let location = FileLocation::read(settings, &Self::url(settings)?, true)?;
        if location.asks_for_shared_cache {
            settings
                .warn("cache=shared has no effect: each connection has a cache of its own".into());
        }
        settings.set(
            &Setting::EFFECTIVE_DATABASE,
            location.path.display().to_string(),
            Origin::Url,
        );
        Ok(())
    }
}

struct File {
    location: FileLocation,
    files: Arc<Files>,
    turn: Arc<Turn>,
    /// Stays open for the whole session, so that SQLite itself never removes the side files.
    first: Mutex<Option<(FileConnection, LastToClose)>>,
}

/// The connections that close after all others when a session ends, in this order.
struct FinalConnections {
    read_only: Option<FileConnection>,
    first: FileConnection,
}

#[async_trait]
impl Connection for FinalConnections {
    async fn run(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        self.first.run(script, results).await
    }

    async fn close(self: Box<Self>) {
        for connection in self.read_only.into_iter().chain([self.first]) {
            Box::new(connection).close().await;
        }
    }
}

impl File {
    fn new(settings: &Settings, only_reads: bool) -> Result<Self> {
        let location = FileLocation::read(settings, &Sqlite::url(settings)?, only_reads)?;
        let timeout = settings.duration(&Setting::SESSION_TIMEOUT)?;
        let files = Files::new(location.path.clone(), only_reads, timeout);
        Ok(Self { location, files, turn: Arc::default(), first: Mutex::default() })
    }

    /// Fails if the file is missing, and this session is not the one to create it.
    fn check_exists(&self) -> Result<(), Failure> {
        let FileLocation { path, creates, is_read_only, .. } = &self.location;
        let (fault, cause) = match path.try_exists() {
            Ok(true) => return Ok(()),
            Err(error) => return Err(Failure::new(Fault::Config, error)),
            _ if *is_read_only => {
                (Fault::Config, "the file does not exist, and the URL is read-only")
            }
            _ if !creates => {
                (Fault::Config, "the file does not exist, and mode=rw does not create it")
            }
            _ if !self.files.only_reads => return Ok(()),
            _ if path.parent().is_some_and(Path::is_dir) => {
                (Fault::NoTable, "the file does not exist")
            }
            _ => (Fault::Config, "the file's directory does not exist"),
        };
        Err(Failure::new(fault, cause))
    }

    /// Opens the connections that keep the side files in place. If a read-only session should not
    /// create side files, or cannot, it returns the file to read without them.
    async fn open_first_or_find_idle(&self) -> Result<Option<IdleFile>, Failure> {
        self.files.check_before_opening().await?;
        self.check_exists()?;
        let idle = || IdleFile::find(&self.files.path).filter(|_| self.files.only_reads);
        let creates = self.location.creates && !self.files.only_reads;
        let mode = if creates { OpenMode::Create } else { self.mode() };
        if mode == OpenMode::Read
            && let Some(file) = idle()
        {
            return Ok(Some(file));
        }
        match self.open_first(mode).await {
            Ok(()) => Ok(None),
            // For example, the disk has no room for the side files.
            Err(failure) if failure.fault != Fault::Busy => idle().map(Some).ok_or(failure),
            Err(failure) => Err(failure),
        }
    }

    async fn open_first(&self, mode: OpenMode) -> Result<(), Failure> {
        let last = LastToClose::default();
        let mut first = self.open(mode, last.clone()).await?;
        let has_side_files = !self.files.only_reads || first.has_side_files().await?;
        let read_only = FileConnection::open_read_only(self.files.clone()).await?;
        *last.lock() = Some(read_only);
        // Two requests of a read-only session can get here at once.
        let mut kept = self.first.lock();
        if !self.files.were_opened() {
            self.files.note_opened(has_side_files);
            *kept = Some((first, last));
        }
        Ok(())
    }

    /// A read-only session opens the file for writing if it may, so that it can expire sessions.
    fn mode(&self) -> OpenMode {
        let may_write = || !self.location.is_read_only && idle_file::is_writable(&self.files.path);
        if !self.files.only_reads || may_write() { OpenMode::Write } else { OpenMode::Read }
    }

    async fn open(&self, mode: OpenMode, last: LastToClose) -> Result<FileConnection, Failure> {
        FileConnection::open(self.files.clone(), self.turn.clone(), mode, last).await
    }
}

#[async_trait]
impl Database for File {
    fn hosts(&self) -> Vec<String> {
        vec![self.files.path.display().to_string()]
    }

    async fn connect(&self, _: usize) -> Result<Box<dyn Connection>, Failure> {
        if !self.files.were_opened()
            && let Some(idle) = self.open_first_or_find_idle().await?
        {
            return Ok(Box::new(idle.open().await?));
        }
        let Some(last) = self.first.lock().as_ref().map(|(_, last)| last.clone()) else {
            return Err(Failure::new(Fault::ConnectionLost, "the session has ended"));
        };
        Ok(Box::new(self.open(self.mode(), last).await?))
    }

    fn take_own_connection(&self) -> Option<Box<dyn Connection>> {
        let (first, last) = self.first.lock().take()?;
        // While the files are in place, SQLite should copy the log and delete it as usual.
        let read_only = last.lock().take_if(|_| self.files.check().is_ok());
        Some(Box::new(FinalConnections { read_only, first }))
    }
}
