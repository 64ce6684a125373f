//! A database for one test, and an administrator's way into it.

use std::{str::FromStr, sync::Arc};

use anyhow::{Context, Result};
use rollkeep::{Client, Config, api::Registry};
use rollkeep_test_servers::{DATABASE, Kind, Server, Setup, USER, shared};
use sqlx::{
    AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection, raw_sql,
    sqlite::SqliteConnectOptions,
};

pub struct Site {
    pub server: Arc<Server>,
    pub database: String,
}

impl Site {
    /// An empty database on the server that tests share.
    pub async fn new(kind: Kind) -> Result<Self> {
        if kind == Kind::Sqlite {
            return Self::on(Setup::new(kind)?);
        }
        Self { server: shared(kind)?, database: DATABASE.to_owned() }.in_new_database().await
    }

    /// An empty database on the same server.
    pub async fn in_new_database(mut self) -> Result<Self> {
        let name = format!("site{}", fastrand::u64(..));
        self.sql(&match self.server.kind() {
            Kind::Postgres => format!("CREATE DATABASE {name} OWNER {USER}"),
            _ => format!("CREATE DATABASE {name}; GRANT ALL ON {name}.* TO {USER}"),
        })
        .await?;
        self.database = name;
        Ok(self)
    }

    /// The database of a server that the test has to itself.
    pub fn on(setup: Setup) -> Result<Self> {
        Ok(Self { server: Arc::new(setup.start()?), database: DATABASE.to_owned() })
    }

    pub fn is_postgres(&self) -> bool {
        self.server.kind() == Kind::Postgres
    }

    pub fn url(&self) -> String {
        self.in_database(self.server.url())
    }

    /// One of the server's URLs, changed to name this database.
    pub fn in_database(&self, url: String) -> String {
        match url.strip_suffix(DATABASE) {
            Some(start) => format!("{start}{}", self.database),
            None => url,
        }
    }

    pub fn config(&self) -> Config {
        config(self.url())
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(self.config()).await?)
    }

    /// Makes the view `registry_lock` where set-up only shows it, in a comment.
    pub async fn create_optional_view(&self) -> Result<()> {
        if matches!(self.server.kind(), Kind::MariaDb | Kind::MySql) {
            let resolved = self.config().resolve()?;
            let script = resolved.plugin().setup_sql(resolved.settings())?.unwrap_or_default();
            let view = script.split_once("/*").and_then(|(_, rest)| rest.split_once("*/"));
            let mut as_user = Admin::MySql(MySqlConnection::connect(&self.url()).await?);
            as_user.run(view.context("the set-up SQL shows no view")?.0).await?;
        }
        Ok(())
    }

    pub async fn admin(&self) -> Result<Admin> {
        let url = self.in_database(self.server.admin_url());
        Ok(match self.server.kind() {
            Kind::Postgres => Admin::Postgres(PgConnection::connect(&url).await?),
            Kind::Sqlite => {
                let options = SqliteConnectOptions::from_str(&url)?.create_if_missing(true);
                Admin::Sqlite(SqliteConnection::connect_with(&options).await?)
            }
            _ => Admin::MySql(MySqlConnection::connect(&url).await?),
        })
    }

    /// Runs statements as the administrator, on a connection of their own.
    pub async fn sql(&self, script: &str) -> Result<Vec<Vec<String>>> {
        self.admin().await?.run(script).await
    }

    /// The last column of a query's first row.
    pub async fn number(&self, query: &str) -> Result<i64> {
        let rows = self.sql(query).await?;
        Ok(rows.first().and_then(|row| row.last()).context("no row")?.parse()?)
    }

    /// The ids of the clients' connections whose statement, running or on PostgreSQL last run, is
    /// like a pattern.
    pub async fn connections(&self, pattern: &str) -> Result<Vec<String>> {
        let query = match self.is_postgres() {
            true => format!(
                "SELECT pid FROM pg_stat_activity \
                 WHERE datname = current_database() AND usename = '{USER}' AND query LIKE '{pattern}'"
            ),
            false => format!(
                "SELECT id FROM information_schema.processlist \
                 WHERE db = DATABASE() AND user = '{USER}' AND COALESCE(info, '') LIKE '{pattern}'"
            ),
        };
        Ok(self.sql(&query).await?.concat())
    }
}

/// A client's configuration, with a session that a busy machine does not cost it.
pub fn config(url: impl Into<String>) -> Config {
    let config = Config::new().without_environment().url(url);
    config.set("heartbeat-refresh-interval", "1s").set("session-timeout", "60s")
}

/// A session with no client over it, so with no heartbeats and no retries.
pub async fn session(config: Config) -> Result<Box<dyn Registry>> {
    let resolved = config.resolve()?;
    Ok(resolved.plugin().open(resolved.settings()).await?)
}

/// The same, opened only for reading.
pub async fn read_only_session(config: Config) -> Result<Box<dyn Registry>> {
    let resolved = config.resolve()?;
    Ok(resolved.plugin().open_read_only(resolved.settings()).await?)
}

pub enum Admin {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Admin {
    /// Runs statements, and gives all their rows as text, with NULL as empty.
    pub async fn run(&mut self, script: &str) -> Result<Vec<Vec<String>>> {
        macro_rules! rows {
            ($connection:expr) => {{
                let rows = raw_sql(AssertSqlSafe(script)).fetch_all($connection).await;
                let mut table = Vec::new();
                for row in rows.with_context(|| script.to_owned())? {
                    let cell = |at| row.try_get_unchecked(at).map(Option::unwrap_or_default);
                    table.push((0..row.len()).map(cell).collect::<Result<_, _>>()?);
                }
                Ok(table)
            }};
        }
        match self {
            Self::Postgres(connection) => rows!(connection),
            Self::MySql(connection) => rows!(connection),
            Self::Sqlite(connection) => rows!(connection),
        }
    }
}
