//! Runs the back end on an application's own connection pool.

use std::{sync::Arc, time::Duration};

use rollkeep_api::{Plugin, Result, Settings, async_trait};
use rollkeep_jdbc::{
    Connection, Database, Dialect, Driver, Failure, Fault, HintSource, Requests, SqlPlugin,
    SqlxConnection, settings::lock_wait,
};
use sqlx::{PgPool, postgres::PgConnectOptions};

use crate::{
    database::Postgres, dialect::DIALECT, listener, search_path::quoted, wire::PostgresWire,
};

/// Returns a back end that borrows its connections from your application's `pool`. Pass it to the
/// client's `Config::plugin`, and do not set a URL.
///
/// Each request borrows a connection, and returns it with its settings unchanged. For heartbeats
/// and change notifications, the back end opens a separate connection with the pool's options. So a
/// full pool cannot make the session expire.
pub fn on_pool(pool: PgPool) -> impl Plugin {
    SqlPlugin(OnPool(pool))
}

struct OnPool(PgPool);

struct ApplicationPool {
    pool: PgPool,
    lock_wait: Duration,
}

impl ApplicationPool {
    fn options(&self) -> PgConnectOptions {
        (*self.pool.connect_options()).clone()
    }

    async fn lend(&self) -> Result<Box<dyn Connection>, Failure> {
        Ok(Box::new(SqlxConnection::<PostgresWire>::borrow(&self.pool, Vec::new()).await?))
    }
}

impl Driver for OnPool {
    const NAME: &'static str = "jdbc-postgres-pool";
    const DIALECT: &'static Dialect = &DIALECT;

    fn database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        Ok(Arc::new(ApplicationPool { pool: self.0.clone(), lock_wait: lock_wait(settings)? }))
    }

    fn schema(settings: &Settings) -> Result<Option<String>> {
        Postgres::schema(settings)
    }
}

#[async_trait]
impl Database for ApplicationPool {
    fn hosts(&self) -> Vec<String> {
        let options = self.options();
        vec![format!("{}:{}", options.get_host(), options.get_port())]
    }

    async fn connect(&self, _: usize) -> Result<Box<dyn Connection>, Failure> {
        Ok(Box::new(SqlxConnection::<PostgresWire>::open(self.options()).await?))
    }

    fn has_pool(&self) -> bool {
        true
    }

    async fn borrow(&self) -> Result<Option<Box<dyn Connection>>, Failure> {
        self.lend().await.map(Some)
    }

    /// The pool may set a search path after connecting, which the other connections would lack.
    async fn schema(&self) -> Result<Option<String>, Failure> {
        let query = "SELECT encode(convert_to(current_schema(), 'UTF8'), 'hex')".to_owned();
        let (mut connection, mut results) =
            (self.lend().await.map_err(Failure::at_start)?, Vec::new());
        connection.run(&[query], &mut results).await?;
        connection.close().await;
        let name = results.first().and_then(|result| quoted(result.rows.first()?.text(0)?));
        let advice = "the pool's search path has no schema whose name has only letters, digits, \
                      underscores and hyphens: set current-schema";
        name.map(Some).ok_or_else(|| Failure::new(Fault::Config, advice))
    }

    async fn listen(
        &self,
        _: usize,
        prefix: &str,
        requests: &dyn Requests,
    ) -> Result<Option<HintSource>, Failure> {
        let opened = listener::open(self.options(), self.lock_wait, prefix, requests).await?;
        Ok(opened.map(|connection| HintSource::Connection { connection, serves_requests: true }))
    }
}
