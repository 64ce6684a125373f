//! Runs the back end on an application's own connection pool.

use std::sync::{Arc, OnceLock};

use rollkeep_api::{Plugin, Result, Settings, async_trait};
use rollkeep_jdbc::{
    Connection, Database, Dialect, Driver, Failure, HintSource, Requests, SqlPlugin, SqlxConnection,
};
use sqlx::MySqlPool;

use crate::{
    connection::{self, ConnectionSetup},
    dialect::{DIALECT, SESSION_VARIABLES, session_setup},
    listener,
    wire::MySqlWire,
};

/// Returns a back end that borrows its connections from your application's `pool`. Pass it to the
/// client's `Config::plugin`, and do not set a URL.
///
/// Each request borrows a connection. It saves the connection's session variables and restores them
/// afterwards, which takes two more round trips. For heartbeats, the back end opens a separate
/// connection with the pool's options. So a full pool cannot make the session expire.
pub fn on_pool(pool: MySqlPool) -> impl Plugin {
    SqlPlugin(OnPool(pool))
}

struct OnPool(MySqlPool);

impl Driver for OnPool {
    const NAME: &'static str = "jdbc-mysql-pool";
    const DIALECT: &'static Dialect = &DIALECT;

    fn database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        let (pool, setup) = (self.0.clone(), ConnectionSetup::new(settings)?);
        Ok(Arc::new(ApplicationPool { pool, setup, isolation_variable: OnceLock::new() }))
    }
}

struct ApplicationPool {
    pool: MySqlPool,
    setup: ConnectionSetup,
    /// MySQL 8 knows only its new name, and MariaDB 10 only its old one.
    isolation_variable: OnceLock<&'static str>,
}

impl ApplicationPool {
    async fn isolation_variable(&self) -> Result<&'static str, Failure> {
        if let Some(name) = self.isolation_variable.get() {
            return Ok(name);
        }
        let (mut connection, mut results) = (self.connect(0).await?, Vec::new());
        connection.run(&["SHOW VARIABLES LIKE 'tx_isolation'".to_owned()], &mut results).await?;
        connection.close().await;
        let is_old = results.iter().any(|result| !result.rows.is_empty());
        let name = if is_old { "tx_isolation" } else { "transaction_isolation" };
        Ok(self.isolation_variable.get_or_init(|| name))
    }
}

#[async_trait]
impl Database for ApplicationPool {
    fn hosts(&self) -> Vec<String> {
        let options = self.pool.connect_options();
        vec![format!("{}:{}", options.get_host(), options.get_port())]
    }

    async fn connect(&self, _: usize) -> Result<Box<dyn Connection>, Failure> {
        connection::open((*self.pool.connect_options()).clone(), &self.setup).await
    }

    async fn listen(
        &self,
        _: usize,
        prefix: &str,
        _: &dyn Requests,
    ) -> Result<Option<HintSource>, Failure> {
        listener::start((*self.pool.connect_options()).clone(), &self.setup, prefix).await
    }

    fn has_pool(&self) -> bool {
        true
    }

    async fn borrow(&self) -> Result<Option<Box<dyn Connection>>, Failure> {
        let others = [self.isolation_variable().await?, "net_write_timeout"];
        let set_each = |assignment: fn(&str) -> String| {
            let names = SESSION_VARIABLES.iter().map(|(name, _)| *name).chain(others);
            format!("SET {}", names.map(assignment).collect::<Vec<_>>().join(", "))
        };
        let restore = vec![
            set_each(|name| format!("@@session.{name} = @rollkeep_{name}")),
            set_each(|name| format!("@rollkeep_{name} = NULL")),
        ];
        let mut connection = SqlxConnection::<MySqlWire>::borrow(&self.pool, restore).await?;
        let mut script = vec![set_each(|name| format!("@rollkeep_{name} = @@session.{name}"))];
        script.extend(session_setup());
        connection.run(&script, &mut Vec::new()).await?;
        Ok(Some(Box::new(connection)))
    }
}
