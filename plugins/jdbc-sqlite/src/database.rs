//! One session's connections to a file.

use std::sync::Arc;

use parking_lot::Mutex;
use rollkeep_api::{Origin, Result, Setting, Settings, async_trait};
use rollkeep_jdbc::{Connection, Database, Dialect, Driver, Failure, Fault, StatementResult};

use crate::{
    connection::{FileConnection, LastToClose, Turn},
    dialect::DIALECT,
    files::Files,
    location::FileLocation,
};

pub(crate) struct Sqlite;

impl Driver for Sqlite {
    const NAME: &'static str = "jdbc-sqlite";
    const ALIASES: &'static [&'static str] = &["sqlite"];
    const SCHEMES: &'static [&'static str] = &["sqlite"];
    const DIALECT: &'static Dialect = &DIALECT;

    fn database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        let location = FileLocation::read(settings, &Self::url(settings)?)?;
        let timeout = settings.duration(&Setting::SESSION_TIMEOUT)?;
        let files = Files::new(location.path.clone(), timeout);
        Ok(Arc::new(File { location, files, turn: Arc::default(), first: Mutex::default() }))
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        let location = FileLocation::read(settings, &Self::url(settings)?)?;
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
    async fn open_first(&self) -> Result<(), Failure> {
        let FileLocation { path, creates, .. } = &self.location;
        self.files.check_before_opening()?;
        if !creates && !path.exists() {
            let cause = "the file does not exist, and mode=rw does not create it";
            return Err(Failure::new(Fault::Config, cause));
        }
        let last = LastToClose::default();
        let first = self.open(*creates, last.clone()).await?;
        let read_only = FileConnection::open_read_only(self.files.clone()).await?;
        *last.lock() = Some(read_only);
        self.files.note_opened();
        *self.first.lock() = Some((first, last));
        Ok(())
    }

    async fn open(&self, creates: bool, last: LastToClose) -> Result<FileConnection, Failure> {
        FileConnection::open(self.files.clone(), self.turn.clone(), creates, last).await
    }
}

#[async_trait]
impl Database for File {
    fn hosts(&self) -> Vec<String> {
        vec![self.files.path.display().to_string()]
    }

    async fn connect(&self, _: usize) -> Result<Box<dyn Connection>, Failure> {
        if !self.files.were_opened() {
            self.open_first().await?;
        }
        let Some(last) = self.first.lock().as_ref().map(|(_, last)| last.clone()) else {
            return Err(Failure::new(Fault::ConnectionLost, "the session has ended"));
        };
        Ok(Box::new(self.open(false, last).await?))
    }

    fn take_own_connection(&self) -> Option<Box<dyn Connection>> {
        let (first, last) = self.first.lock().take()?;
        // While the files are in place, SQLite should copy the log and delete it as usual.
        let read_only = last.lock().take_if(|_| self.files.check().is_ok());
        Some(Box::new(FinalConnections { read_only, first }))
    }
}
