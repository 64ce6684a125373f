//! One session's connections to a file.

use std::sync::Arc;

use parking_lot::Mutex;
use rollkeep_api::{Result, Setting, Settings, async_trait};
use rollkeep_jdbc::{Connection, Database, Dialect, Driver, Failure, Fault};

use crate::{
    connection::{FileConnection, Turn},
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
}

struct File {
    location: FileLocation,
    files: Arc<Files>,
    turn: Arc<Turn>,
    /// Stays open for the whole session, so that SQLite itself never removes the side files.
    first: Mutex<Option<Box<dyn Connection>>>,
}

impl File {
    async fn open_first(&self) -> Result<(), Failure> {
        let FileLocation { path, creates, asks_for_shared_cache } = &self.location;
        self.files.check_before_opening()?;
        if !creates && !path.exists() {
            let cause = "the file does not exist, and mode=rw does not create it";
            return Err(Failure::new(Fault::Config, cause));
        }
        let first = self.open(*creates).await?;
        self.files.note_opened();
        *self.first.lock() = Some(first);
        if *asks_for_shared_cache {
            tracing::warn!("cache=shared has no effect: each connection has a cache of its own");
        }
        Ok(())
    }

    async fn open(&self, creates: bool) -> Result<Box<dyn Connection>, Failure> {
        Ok(Box::new(FileConnection::open(self.files.clone(), self.turn.clone(), creates).await?))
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
        if self.first.lock().is_none() {
            return Err(Failure::new(Fault::ConnectionLost, "the session has ended"));
        }
        self.open(false).await
    }

    fn take_own_connection(&self) -> Option<Box<dyn Connection>> {
        self.first.lock().take()
    }
}
