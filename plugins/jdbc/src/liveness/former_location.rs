//! Stops an upgrade from silently moving a cluster to other tables.
//!
//! Release 0.1.0 ignored URL parameters such as `schema` and `host`. A cluster that was started
//! with one has its data, and perhaps running clients, in a location that the URL no longer refers
//! to.

use std::{fmt, io, path::Path, sync::Arc, time::Duration};

use rollkeep_api::{Error, ErrorKind, Key, Result, Setting, Settings};
use tokio::{
    net::{TcpStream, lookup_host},
    time::{Instant, timeout},
};

use crate::{
    connect::{
        address::{DatabaseAddress, Server},
        connection::Connection,
        database::Database,
        dialer::Dialer,
        failure::{Failure, Fault},
        rows::StatementResult,
    },
    liveness::opening::OpenAttempt,
    settings::{CONFIRM_LOCATION, Options},
    sql::{
        dialect::{Dialect, surround},
        schema::TableNames,
    },
};

/// The directory in which each session of a namespace has a key.
const CLIENTS: &str = "/.registry/clients";

/// A set of tables, and how to connect to it.
pub struct Location {
    /// The servers and the database.
    pub address: DatabaseAddress,
    /// The schema's quoted name, unless it is the account's default.
    pub schema: Option<String>,
    /// What connects to it.
    pub database: Arc<dyn Database>,
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Location").field(&self.address).field(&self.schema).finish()
    }
}

/// The locations that one configuration means in release 0.1.0 and now. They may still be the same
/// tables, for example when one uses a socket and the other a port of the same server.
#[derive(Debug)]
pub struct LocationPair {
    /// Where release 0.1.0 kept the data.
    pub former: Location,
    /// Where the configuration says that the data is.
    pub named: Location,
    /// Two queries that each return one number. The first runs at the former location. The second
    /// runs at the named location while the first connection is open. The numbers are equal only if
    /// the tables are the same. `{t}` is as in a [`Dialect`], and `{n}` is a random number.
    pub identity: [&'static str; 2],
}

/// What the former location holds in this namespace.
struct Findings {
    has_data: bool,
    has_live_sessions: bool,
    identity: i64,
    /// It stays open until the identity of the named location is known.
    connection: Box<dyn Connection>,
}

/// Fails if using the named location would leave the cluster's data or clients behind.
pub(crate) async fn check(
    locations: &LocationPair,
    dialect: &'static Dialect,
    settings: &Settings,
    options: &Options,
) -> Result<()> {
    let LocationPair { former, named, .. } = locations;
    let is_unchanged = former.address == named.address && former.schema == named.schema;
    if is_unchanged || settings.flag(&CONFIRM_LOCATION)? {
        return Ok(());
    }
    let check = LocationCheck {
        locations,
        dialect,
        options,
        clients: settings.namespace()?.enter(&Key::parse(CLIENTS)?),
        root: settings.namespace()?.root().clone(),
        // The other half of the timeout is for opening the session, or for reporting why that was
        // not tried.
        time_limit: settings.duration(&Setting::CONNECTION_TIMEOUT)? / 2,
        nonce: fastrand::u64(..).to_string(),
    };
    // The session that opens next must know if the database has just been down or slow.
    let (opening, began) = (OpenAttempt::begin(named.database.hosts()), Instant::now());
    let result = check.run().await;
    if began.elapsed() <= options.heartbeat_interval {
        opening.end(&result, options.heartbeat_interval);
    }
    result
}

struct LocationCheck<'a> {
    locations: &'a LocationPair,
    dialect: &'static Dialect,
    options: &'a Options,
    root: Key,
    clients: Key,
    time_limit: Duration,
    nonce: String,
}

impl LocationCheck<'_> {
    async fn run(&self) -> Result<()> {
        // Connect to the named location first. If one server has both locations, its outage must
        // not be mistaken for a former location that does not exist.
        let mut named = self.dial(&self.locations.named).await.map_err(Failure::at_start)?;
        let findings = timeout(self.time_limit, self.look_at_former()).await;
        let result = match findings {
            Ok(Ok(None)) => Ok(()),
            Ok(Ok(Some(mut findings))) => {
                let decision = self.decide(&mut findings, &mut *named).await;
                findings.connection.close().await;
                decision
            }
            Ok(Err(failure)) => Err(self.cannot_tell().with_source(failure.to_string())),
            Err(_) => Err(self.cannot_tell().with_source("it did not answer")),
        };
        named.close().await;
        result
    }

    /// `None` if no client with this configuration can be using the former location.
    async fn look_at_former(&self) -> Result<Option<Findings>, Failure> {
        let failure = match self.read_former().await {
            Ok(findings) => return Ok(Some(findings)),
            Err(failure) => failure,
        };
        match failure.fault {
            // The tables, or the whole database, do not exist.
            Fault::NoTable | Fault::NoDatabase | Fault::Config => return Ok(None),
            Fault::Denied => {}
            Fault::ConnectionLost if self.former_servers_are_absent().await => {}
            _ => return Err(failure),
        }
        tracing::warn!(
            "{}. That place cannot be used with this configuration ({failure}), so it was not \
             checked for data. Set confirm-location to true if there is none",
            self.both_locations()
        );
        Ok(None)
    }

    async fn read_former(&self) -> Result<Findings, Failure> {
        let former = &self.locations.former;
        let names = self.names(former);
        let (data, heartbeats, now) = (&names.data, &names.heartbeats, self.dialect.now);
        let script = [
            format!("SELECT 1 FROM {data} WHERE {} LIMIT 1", self.below(&self.root)),
            format!(
                "SELECT 1 FROM {data} JOIN {heartbeats} h ON h.id = client_id \
                 WHERE {} AND expire_time >= {now} LIMIT 1",
                self.below(&self.clients)
            ),
            self.identity_query(0, &names),
        ];
        let (mut connection, mut results) = (self.dial(former).await?, Vec::new());
        if let Err(failure) = connection.run(&script, &mut results).await {
            connection.close().await;
            return Err(failure);
        }
        let has_rows = |index: usize| results.get(index).is_some_and(|it| !it.rows.is_empty());
        Ok(Findings {
            has_data: has_rows(0),
            has_live_sessions: has_rows(1),
            identity: last_number(&results)?,
            connection,
        })
    }

    async fn decide(&self, former: &mut Findings, named: &mut dyn Connection) -> Result<()> {
        if !former.has_data {
            return Ok(());
        }
        let (names, mut results) = (self.names(&self.locations.named), Vec::new());
        let script = [format!("SELECT 1 FROM {}", names.meta), self.identity_query(1, &names)];
        let has_tables = match named.run(&script, &mut results).await {
            Ok(()) if last_number(&results)? == former.identity => return Ok(()),
            // Setting up writes this table's row last.
            Ok(()) => results.first().is_some_and(|it| !it.rows.is_empty()),
            Err(failure) if failure.fault == Fault::NoTable => false,
            Err(failure) => return Err(failure.into()),
        };
        let (problem, remedy) = match (former.has_live_sessions, has_tables) {
            (true, _) => (
                "has live sessions in this namespace, so a lock could get a holder in each place",
                "stop those clients first",
            ),
            (false, false) => (
                "has this namespace's data, and the new one has no tables",
                "copy the data with rollkeep export, and rollkeep import --set confirm-location=true",
            ),
            (false, true) => return Ok(()),
        };
        let message = format!(
            "{}. That place {problem}. To stay there, remove the parameters that name the new \
             place. To move, {remedy}. To use the new place as it is, set confirm-location to true",
            self.both_locations()
        );
        Err(Error::new(ErrorKind::Config, message))
    }

    /// Whether the former servers are others than the named ones, and none of them exists.
    async fn former_servers_are_absent(&self) -> bool {
        let LocationPair { former, named, .. } = self.locations;
        for server in &former.address.servers {
            if named.address.servers.contains(server) || !is_absent(server).await {
                return false;
            }
        }
        true
    }

    fn cannot_tell(&self) -> Error {
        let message = format!(
            "{}. If no cluster uses that place, set confirm-location to true. It could not be \
             checked for data and live sessions",
            self.both_locations()
        );
        Error::new(ErrorKind::Unavailable, message)
    }

    fn both_locations(&self) -> String {
        let LocationPair { former, named, .. } = self.locations;
        let describe = |Location { address, schema, .. }: &Location| {
            let schema = match (schema, &named.schema) {
                (Some(schema), _) => format!("schema {schema} of "),
                (None, Some(_)) => "the default schema of ".to_owned(),
                (None, None) => String::new(),
            };
            format!("{schema}database {:?} at {}", address.database, address.hosts().join(","))
        };
        format!(
            "the configuration names {}, but Rollkeep 0.1.0 ignored a part of it and used {}",
            describe(named),
            describe(former)
        )
    }

    async fn dial(&self, location: &Location) -> Result<Box<dyn Connection>, Failure> {
        Ok(Dialer::new(location.database.clone(), self.dialect, self.options).dial().await?.1)
    }

    fn names(&self, location: &Location) -> TableNames {
        TableNames::new(location.schema.clone(), self.options.prefix.clone())
    }

    fn identity_query(&self, index: usize, names: &TableNames) -> String {
        names.fill(&self.locations.identity[index].replace("{n}", &self.nonce))
    }

    fn below(&self, key: &Key) -> String {
        let literal = |text: String| surround(self.dialect.bytes_literal, hex::encode(text));
        format!(
            "data_key >= {} AND data_key < {}",
            literal(key.prefix()),
            literal(key.prefix_end())
        )
    }
}

/// Whether the server's socket or name does not exist, or nothing listens at its port. A URL often
/// has such a host only because its syntax needs one.
async fn is_absent(server: &Server) -> bool {
    if let Some(socket) = server.socket() {
        return !Path::new(&socket).exists();
    }
    let Ok(addresses) = lookup_host((server.host.as_str(), server.port)).await else { return true };
    for address in addresses {
        let refusals = [io::ErrorKind::ConnectionRefused, io::ErrorKind::AddrNotAvailable];
        if !TcpStream::connect(address).await.is_err_and(|it| refusals.contains(&it.kind())) {
            return false;
        }
    }
    true
}

fn last_number(results: &[StatementResult]) -> Result<i64, Failure> {
    let row = results.last().and_then(|result| result.rows.first());
    row.ok_or_else(|| Failure::new(Fault::Other, "a statement was not answered"))?.number(0)
}
