//! One session's connections to a file.

use std::sync::Arc;

use parking_lot::Mutex;
use rollkeep_api::{Result, Setting, Settings, async_trait};
use rollkeep_jdbc::{Connection, Database, Dialect, Driver, Failure, Fault};

use crate::{
    connection::{FileConnection, Turn},
    dialect::DIALECT,
    files::Files,
};

pub(crate) struct Sqlite;

impl Driver for Sqlite {
    const NAME: &'static str = "jdbc-sqlite";
    const ALIASES: &'static [&'static str] = &["sqlite"];
    const SCHEMES: &'static [&'static str] = &["sqlite"];
    const DIALECT: &'static Dialect = &DIALECT;

    fn database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        let url = Self::url(settings)?;
        // `sqlite://folder/file` is a common way to write a relative path.
        let start = url.hosts().iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let path = start + url.path();
        let expected = "a file, as in sqlite:registry.db; for a store in memory, use memory:";
        let absolute = std::path::absolute(&path).ok().filter(|_| !path.contains(":memory:"));
        let path = absolute.ok_or_else(|| settings.invalid(&Setting::URL, expected))?;
        let files = Files::new(path, settings.duration(&Setting::SESSION_TIMEOUT)?);
        Ok(Arc::new(File { files, turn: Arc::default(), first: Mutex::default() }))
    }
}

struct File {
    files: Arc<Files>,
    turn: Arc<Turn>,
    /// Stays open for the whole session, so that SQLite itself never removes the side files.
    first: Mutex<Option<Box<dyn Connection>>>,
}

impl File {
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
            self.files.check_before_opening()?;
            let first = self.open(true).await?;
            self.files.note_opened();
            *self.first.lock() = Some(first);
        }
        if self.first.lock().is_none() {
            return Err(Failure::new(Fault::Link, "the session has ended"));
        }
        self.open(false).await
    }

    fn take_own_connection(&self) -> Option<Box<dyn Connection>> {
        self.first.lock().take()
    }
}
