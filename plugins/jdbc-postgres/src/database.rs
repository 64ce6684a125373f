//! Connections to the servers that a URL names.

use std::{sync::Arc, time::Duration};

use rollkeep_api::{Result, Setting, Settings, async_trait};
use rollkeep_jdbc::{
    Authorities, Connection, Database, Dialect, Driver, Endpoint, Failure, HintSource, Location,
    LocationPair, Protocol, Requests, SqlxConnection, TlsMode, Wire, refuse_switching_sql,
    settings::{APPLICATION_NAME, LISTEN_URL, lock_wait},
    system_roots,
};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use crate::{dialect::DIALECT, listener, pgpass, search_path, wire::PostgresWire};

/// See [`LocationPair::identity`]. The server's start is exact to the microsecond, and a table's number
/// is unique within its database.
const IDENTITY: &str = "SELECT hashtextextended(concat_ws('/', \
    date_part('epoch', pg_postmaster_start_time()), current_database(), \
    to_regclass('{t}meta')::oid), 0)";

pub(crate) struct Postgres;

impl Driver for Postgres {
    const NAME: &'static str = "jdbc-postgres";
    const ALIASES: &'static [&'static str] = &["postgres", "postgresql", "jdbc-postgresql"];
    const SCHEMES: &'static [&'static str] = &["postgres", "postgresql"];
    const DIALECT: &'static Dialect = &DIALECT;

    fn database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        Ok(Arc::new(Servers::new(endpoint(settings)?, settings)?))
    }

    fn schema(settings: &Settings) -> Result<Option<String>> {
        Ok(search_path::current_schema(settings)?.map(|schema| schema.quoted))
    }

    fn schema_in_use(settings: &Settings) -> Result<Option<String>> {
        Ok(search_path::schema_in_use(settings)?.map(|schema| schema.quoted))
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        let endpoint = endpoint(settings)?;
        if Self::schema_in_use(settings)?.is_none() {
            refuse_switching_sql(settings, Protocol::Postgres)?;
        }
        search_path::check_other_options(settings, &endpoint)?;
        if let Some(past_pooler) = endpoint.beside(&LISTEN_URL)? {
            search_path::check_other_options(settings, &past_pooler)?;
        }
        endpoint.describe(settings);
        search_path::describe(settings)
    }

    fn locations(&self, settings: &Settings) -> Result<Option<LocationPair>> {
        let named = Servers::new(endpoint(settings)?, settings)?;
        let Some(endpoint) = named.endpoint.former() else { return Ok(None) };
        // Release 0.1.0 did not read `.pgpass`, so no other server has been sent its passwords.
        let reads_pgpass = endpoint.address.servers == named.endpoint.address.servers;
        let former = Servers { reads_pgpass, ..Servers::new(endpoint, settings)? };
        let location = |servers: Servers, schema| Location {
            address: servers.endpoint.address.clone(),
            schema,
            database: Arc::new(servers),
        };
        Ok(Some(LocationPair {
            former: location(former, Self::schema(settings)?),
            named: location(named, Self::schema_in_use(settings)?),
            identity: [IDENTITY; 2],
        }))
    }
}

fn endpoint(settings: &Settings) -> Result<Endpoint> {
    Endpoint::read(settings, Postgres::url(settings)?, Protocol::Postgres)
}

struct Servers {
    endpoint: Endpoint,
    past_pooler: Option<Endpoint>,
    application_name: String,
    lock_wait: Duration,
    reads_pgpass: bool,
}

#[async_trait]
impl Database for Servers {
    fn hosts(&self) -> Vec<String> {
        self.endpoint.address.hosts()
    }

    async fn connect(&self, host: usize) -> Result<Box<dyn Connection>, Failure> {
        let options = self.options(&self.endpoint, host).await?;
        match SqlxConnection::<PostgresWire>::open(options).await {
            Ok(connection) => Ok(Box::new(connection)),
            Err(failure)
                if failure.to_string().contains("password authentication failed")
                    && self.uses_pgpass(self.endpoint.password()?.as_deref()) =>
            {
                let cause =
                    format!("{failure} (no password is set, so the password file was searched)");
                Err(Failure::new(failure.fault, cause))
            }
            Err(failure) => Err(failure),
        }
    }

    async fn listen(
        &self,
        host: usize,
        prefix: &str,
        requests: &dyn Requests,
    ) -> Result<Option<HintSource>, Failure> {
        let (endpoint, hosts) = match &self.past_pooler {
            // Only the primary can listen, and it may be any of them.
            Some(direct) => (direct, 0..direct.address.servers.len()),
            None => (&self.endpoint, host..host + 1),
        };
        let mut opened = Ok(None);
        for host in hosts {
            let options = self.options(endpoint, host).await?;
            opened = listener::open(options, self.lock_wait, prefix, requests).await;
            if matches!(opened, Ok(Some(_))) {
                break;
            }
        }
        let serves_requests = self.past_pooler.is_none();
        Ok(opened?.map(|connection| HintSource::Connection { connection, serves_requests }))
    }
}

impl Servers {
    fn new(endpoint: Endpoint, settings: &Settings) -> Result<Self> {
        let from_variable = std::env::var("PGAPPNAME").ok().filter(|name| !name.is_empty());
        let name = settings.text(&APPLICATION_NAME).or(from_variable.as_deref());
        let name = name.or(settings.text(&Setting::CLIENT_NAME)).unwrap_or("rollkeep");
        // The server keeps 63 bytes, and a NUL would end the name and start another parameter.
        let application_name = name.chars().filter(|c| !c.is_control()).take(63).collect();
        let past_pooler = endpoint.beside(&LISTEN_URL)?;
        let lock_wait = lock_wait(settings)?;
        Ok(Self { endpoint, past_pooler, application_name, lock_wait, reads_pgpass: true })
    }

    fn uses_pgpass(&self, password: Option<&str>) -> bool {
        // The driver reads PGPASSWORD itself.
        self.reads_pgpass
            && password.is_none_or(str::is_empty)
            && std::env::var_os("PGPASSWORD").is_none_or(|it| it.is_empty())
    }

    async fn options(&self, endpoint: &Endpoint, host: usize) -> Result<PgConnectOptions, Failure> {
        endpoint.check_files()?;
        let (server, tls) = (&endpoint.address.servers[host], &endpoint.tls);
        let is_socket = server.socket().is_some();
        let mut options = PgConnectOptions::new_without_pgpass()
            .host(&server.host)
            .port(server.port)
            .database(&endpoint.address.database)
            .application_name(&self.application_name)
            // PgBouncer refuses this start-up parameter.
            .extra_float_digits(None)
            .ssl_mode(match tls.mode {
                // PostgreSQL has no TLS on a socket, and libpq ignores the mode there too.
                _ if is_socket => PgSslMode::Disable,
                TlsMode::Disable => PgSslMode::Disable,
                TlsMode::Prefer => PgSslMode::Prefer,
                TlsMode::Require => PgSslMode::Require,
                TlsMode::VerifyCa => PgSslMode::VerifyCa,
                TlsMode::VerifyFull => PgSslMode::VerifyFull,
            });
        if let Some(address) = server.ip_address {
            options = options.hostaddr(address);
        } else if !is_socket && std::env::var_os("PGHOSTADDR").is_some() {
            // The driver would let this variable redirect the connection, and it can only be
            // overridden.
            let addresses = tokio::net::lookup_host((server.host.as_str(), server.port)).await;
            if let Some(address) = addresses.map_err(|it| PostgresWire::failure(it.into()))?.next()
            {
                options = options.hostaddr(address.ip());
            }
        }
        if let Some(user) = endpoint.user() {
            options = options.username(user);
        }
        let mut password = endpoint.password()?;
        if self.uses_pgpass(password.as_deref()) {
            let urls = [&endpoint.url, &self.endpoint.url];
            let database = &endpoint.address.database;
            password = pgpass::find(urls, server, database, options.get_username())?;
        }
        if let Some(password) = password {
            options = options.password(&password);
        }
        options = match &tls.authorities {
            Some(Authorities::File(path)) => options.ssl_root_cert(path),
            Some(Authorities::System) => options.ssl_root_cert_from_pem(system_roots()),
            None => options,
        };
        if let Some((certificate, key)) = &tls.identity {
            options = options.ssl_client_cert(certificate).ssl_client_key(key);
        }
        Ok(options)
    }
}
