//! The database's own limit: one prepared statement on one table, and a connection for each task.

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rollkeep::{Bytes, api::async_trait};
use rollkeep_workloads::{BenchClient, VALUE};

use crate::database::{Database, on_any};

pub struct Upsert {
    url: String,
    idle: Mutex<Vec<Database>>,
}

impl Upsert {
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), idle: Mutex::default() }
    }

    fn take(&self) -> Result<Database> {
        self.idle.lock().pop().context("a task has prepared no connection")
    }
}

#[async_trait]
impl BenchClient for Upsert {
    async fn prepare(&self, key: &str) -> Result<()> {
        let database = Database::connect(&self.url).await?;
        self.idle.lock().push(database);
        self.put(key, &VALUE).await
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        let mut database = self.take()?;
        let sql = match database {
            Database::MySql(_) => "SELECT v FROM plain WHERE k = ?",
            _ => "SELECT v FROM plain WHERE k = $1",
        };
        let value: Vec<u8> =
            on_any!(&mut database, it => sqlx::query_scalar(sql).bind(key).fetch_one(it).await?);
        self.idle.lock().push(database);
        Ok(value.into())
    }

    async fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let mut database = self.take()?;
        let sql = match database {
            Database::MySql(_) => {
                "INSERT INTO plain VALUES (?, ?) ON DUPLICATE KEY UPDATE v = VALUES(v)"
            }
            _ => "INSERT INTO plain VALUES ($1, $2) ON CONFLICT (k) DO UPDATE SET v = excluded.v",
        };
        on_any!(&mut database, it => {
            sqlx::query(sql).bind(key).bind(value).execute(it).await?;
        });
        self.idle.lock().push(database);
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        while let Ok(database) = self.take() {
            on_any!(database, it => sqlx::Connection::close(it).await?);
        }
        Ok(())
    }
}
