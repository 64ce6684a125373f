//! Connections to the servers that a URL names.

use std::sync::Arc;

use rollkeep_api::{Result, Settings, async_trait};
use rollkeep_jdbc::{
    Authorities, Connection, Database, Dialect, Driver, Endpoint, Failure, HintSource, Location,
    LocationPair, Protocol, Requests, TlsMode, refuse_switching_sql, settings::CATALOG,
    system_roots,
};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use crate::{
    connection::{self, ConnectionSetup},
    dialect::DIALECT,
    listener,
};

/// See [`LocationPair::identity`]. Only a connection to the same server and database sees the lock.
const IDENTITY: [&str; 2] = [
    "SELECT GET_LOCK(CONCAT('rollkeep_place_{n}_', CRC32(DATABASE())), 0)",
    "SELECT IS_USED_LOCK(CONCAT('rollkeep_place_{n}_', CRC32(DATABASE()))) IS NOT NULL",
];

pub(crate) struct MySql;

impl Driver for MySql {
    const NAME: &'static str = "jdbc-mysql";
    const ALIASES: &'static [&'static str] = &["mysql", "mariadb"];
    const SCHEMES: &'static [&'static str] = &["mysql", "mariadb"];
    const DIALECT: &'static Dialect = &DIALECT;

    fn database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        Ok(Arc::new(Servers {
            endpoint: endpoint(settings)?,
            setup: ConnectionSetup::new(settings)?,
        }))
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        let endpoint = endpoint(settings)?;
        if settings.text(&CATALOG).is_some_and(|catalog| catalog != endpoint.address.database) {
            let expected = "the URL's database, which is the one that Rollkeep has always used";
            return Err(settings.invalid(&CATALOG, expected));
        }
        endpoint.describe(settings);
        refuse_switching_sql(settings, Protocol::MySql)
    }

    fn locations(&self, settings: &Settings) -> Result<Option<LocationPair>> {
        let setup = ConnectionSetup::new(settings)?;
        let location = |endpoint: Endpoint| Location {
            address: endpoint.address.clone(),
            schema: None,
            database: Arc::new(Servers { endpoint, setup: setup.clone() }),
        };
        let named = endpoint(settings)?;
        let Some(former) = named.former() else { return Ok(None) };
        Ok(Some(LocationPair {
            former: location(former),
            named: location(named),
            identity: IDENTITY,
        }))
    }
}

fn endpoint(settings: &Settings) -> Result<Endpoint> {
    Endpoint::read(settings, MySql::url(settings)?, Protocol::MySql)
}

struct Servers {
    endpoint: Endpoint,
    setup: ConnectionSetup,
}

#[async_trait]
impl Database for Servers {
    fn hosts(&self) -> Vec<String> {
        self.endpoint.address.hosts()
    }

    async fn connect(&self, host: usize) -> Result<Box<dyn Connection>, Failure> {
        connection::open(options(&self.endpoint, host)?, &self.setup).await
    }

    async fn listen(
        &self,
        host: usize,
        prefix: &str,
        _: &dyn Requests,
    ) -> Result<Option<HintSource>, Failure> {
        listener::start(options(&self.endpoint, host)?, &self.setup, prefix).await
    }
}

fn options(endpoint: &Endpoint, host: usize) -> Result<MySqlConnectOptions, Failure> {
    endpoint.check_files()?;
    let (server, tls) = (&endpoint.address.servers[host], &endpoint.tls);
    let options = match server.socket() {
        // The host is the name that a certificate must have.
        Some(socket) => MySqlConnectOptions::new().socket(socket).host("localhost"),
        None => MySqlConnectOptions::new().host(&server.host).port(server.port),
    };
    let mut options = options
        .database(&endpoint.address.database)
        // The session's set-up replaces the SQL mode that these would add to.
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .ssl_mode(match tls.mode {
            TlsMode::Disable => MySqlSslMode::Disabled,
            TlsMode::Prefer => MySqlSslMode::Preferred,
            TlsMode::Require => MySqlSslMode::Required,
            TlsMode::VerifyCa => MySqlSslMode::VerifyCa,
            TlsMode::VerifyFull => MySqlSslMode::VerifyIdentity,
        });
    if let Some(user) = endpoint.user() {
        options = options.username(user);
    }
    // The protocol has no empty password, only none.
    if let Some(password) = endpoint.password()?.filter(|password| !password.is_empty()) {
        options = options.password(&password);
    }
    options = match &tls.authorities {
        Some(Authorities::File(path)) => options.ssl_ca(path),
        Some(Authorities::System) => options.ssl_ca_from_pem(system_roots()),
        None => options,
    };
    if let Some((certificate, key)) = &tls.identity {
        options = options.ssl_client_cert(certificate).ssl_client_key(key);
    }
    Ok(options)
}
