//! The registry on an application's own pool.

use std::sync::Arc;

use rollkeep_api::{Plugin, Result, Settings, async_trait};
use rollkeep_jdbc::{
    Connection, Database, Dialect, Driver, Failure, Fault, Listener, SqlPlugin, SqlxConnection,
};
use sqlx::{PgPool, postgres::PgConnectOptions};

use crate::{
    database::Postgres, dialect::DIALECT, listener, search_path::quoted, wire::PostgresWire,
};

/// A back end that borrows its connections from `pool`. Pass it to the client's `Config::plugin`,
/// with no URL.
///
/// Connections are returned unchanged. Heartbeats and wake-ups must never wait for other requests,
/// so each has a connection of its own, opened with the pool's options.
pub fn on_pool(pool: PgPool) -> impl Plugin {
    SqlPlugin(ApplicationPool(pool))
}

#[derive(Clone)]
struct ApplicationPool(PgPool);

impl ApplicationPool {
    fn options(&self) -> PgConnectOptions {
        (*self.0.connect_options()).clone()
    }

    async fn lend(&self) -> Result<Box<dyn Connection>, Failure> {
        Ok(Box::new(SqlxConnection::<PostgresWire>::borrow(&self.0, Vec::new()).await?))
    }
}

impl Driver for ApplicationPool {
    const NAME: &'static str = "jdbc-postgres-pool";
    const DIALECT: &'static Dialect = &DIALECT;

    fn database(&self, _: &Settings) -> Result<Arc<dyn Database>> {
        Ok(Arc::new(self.clone()))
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
        let advice = "the pool's search path has no schema with a plain name: set current-schema";
        name.map(Some).ok_or_else(|| Failure::new(Fault::Config, advice))
    }

    async fn listen(&self, _: usize, prefix: &str) -> Result<Option<Box<dyn Listener>>, Failure> {
        listener::start(self.options(), self.options(), prefix).await
    }
}
