//! The servers and the database that a URL names, before its `?` or in its parameters.

use std::{fmt, net::IpAddr, path::Path};

use rollkeep_api::{
    Host, Origin, StoreUrl,
    sql_url::{self, SOCKET, database_parameter, parameter, parameters},
};

/// Where PostgreSQL puts its socket: in Linux distributions, and in a default build.
pub const DEFAULT_SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Whose conventions a URL follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// PostgreSQL's.
    Postgres,
    /// Those of MySQL and MariaDB.
    MySql,
}

impl Protocol {
    fn default_port(self) -> u16 {
        match self {
            Self::Postgres => 5432,
            Self::MySql => 3306,
        }
    }

    /// A variable of libpq's, unless it is empty or this is MySQL.
    pub(crate) fn variable(self, name: &str) -> Option<String> {
        std::env::var(name).ok().filter(|value| self == Self::Postgres && !value.is_empty())
    }
}

/// One database server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Server {
    /// A host's name or address. For a Unix socket it is a path: PostgreSQL's directory of
    /// sockets, or MySQL's socket itself.
    pub host: String,
    /// The TCP port. PostgreSQL also has it in the name of its socket.
    pub port: u16,
    /// The address to connect to, where the host's name is only for checking its certificate.
    pub ip_address: Option<IpAddr>,
    protocol: Protocol,
}

impl Server {
    /// The socket's file, if the server is reached through one.
    pub fn socket(&self) -> Option<String> {
        let is_socket = self.host.starts_with('/') && self.ip_address.is_none();
        is_socket.then(|| match self.protocol {
            Protocol::Postgres => {
                format!("{}/.s.PGSQL.{}", self.host.trim_end_matches('/'), self.port)
            }
            Protocol::MySql => self.host.clone(),
        })
    }

    fn new(protocol: Protocol, host: &str, port: Option<u16>) -> Self {
        let port = port.unwrap_or(protocol.default_port());
        Self { host: host.to_owned(), port, ip_address: None, protocol }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host =
            self.ip_address.map_or_else(|| self.host.clone(), |ip_address| ip_address.to_string());
        match self.socket() {
            Some(socket) => f.write_str(&socket),
            None if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            None => write!(f, "{host}:{}", self.port),
        }
    }
}

/// A database on one or more servers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DatabaseAddress {
    /// The servers, of which one takes writes. There is at least one.
    pub servers: Vec<Server>,
    /// The database's name.
    pub database: String,
}

/// Completes "expected …" about a URL. It quotes nothing of the URL, which may hold a password.
type Expected = String;

impl DatabaseAddress {
    /// What the URL names, and the source of its hosts. As in the drivers, a parameter wins over
    /// the part before the `?`.
    pub(crate) fn read(url: &StoreUrl, protocol: Protocol) -> Result<(Self, Origin), Expected> {
        let incomplete = || format!("a host and a database, as in {}://host/name", url.scheme());
        let database = sql_url::database(url);
        let has_slashes =
            !url.hosts().is_empty() || url.path().is_empty() || url.path().starts_with('/');
        if database.is_empty() || !has_slashes {
            return Err(incomplete());
        }

        let (mut servers, mut origin) = (named_servers(url, protocol)?, Origin::Url);
        let addresses = parameter(url, &["hostaddr"]).filter(|_| protocol == Protocol::Postgres);
        if let Some(addresses) = addresses {
            set_addresses(&mut servers, addresses)?;
        }
        let mut ports = parameter(url, &["port"]).map(str::to_owned);
        if servers.is_empty() {
            if protocol == Protocol::MySql {
                return Err(incomplete() + ", or a socket parameter");
            }
            ports = ports.or_else(|| protocol.variable("PGPORT"));
            (servers, origin) = default_servers()?;
        }
        if let Some(ports) = ports {
            set_ports(&mut servers, &ports)?;
        }

        // These texts appear in messages, so refuse any that may contain a password by mistake.
        let mut texts = servers.iter().map(|it| it.host.as_str()).chain(database_parameter(url));
        if texts.any(|text| text.contains(['=', '@', '\0'])) || database.contains('\0') {
            return Err("a plain host, socket and database, with & between the parameters".into());
        }
        Ok((Self { servers, database: database.to_owned() }, origin))
    }

    /// The address that release 0.1.0 used, which read only the part before the `?`. `None` if it
    /// could not connect with this URL.
    pub(crate) fn without_parameters(url: &StoreUrl, protocol: Protocol) -> Option<Self> {
        let servers = url.hosts().iter().map(|host| Server::new(protocol, &host.name, host.port));
        let usable = servers.filter(|it| protocol == Protocol::Postgres || it.socket().is_none());
        let address =
            Self { servers: usable.collect(), database: url.path().trim_matches('/').to_owned() };
        let is_complete = !address.servers.is_empty() && !address.database.is_empty();
        (is_complete && url.qualifier().is_none()).then_some(address)
    }

    /// The servers, as they are named in messages.
    pub fn hosts(&self) -> Vec<String> {
        self.servers.iter().map(Server::to_string).collect()
    }
}

fn named_servers(url: &StoreUrl, protocol: Protocol) -> Result<Vec<Server>, Expected> {
    let asks_for_tcp =
        parameter(url, &["protocol"]).is_some_and(|it| it.eq_ignore_ascii_case("tcp"));
    if let Some(socket) =
        parameter(url, SOCKET).filter(|_| protocol == Protocol::MySql && !asks_for_tcp)
    {
        // Prisma allows parentheses around the path.
        let socket = socket.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(socket);
        let path = std::path::absolute(socket).map_err(|_| "a path in the socket parameter")?;
        return Ok(vec![Server::new(protocol, &path.to_string_lossy(), None)]);
    }
    let before_query = url.hosts();
    // SQLAlchemy repeats the parameter for each host.
    let listed: Vec<&str> = parameters(url, &["host"]).flat_map(|it| it.split(',')).collect();
    if listed.is_empty() {
        return Ok(before_query
            .iter()
            .map(|it| Server::new(protocol, &it.name, it.port))
            .collect());
    }
    // The parameter replaces the hosts, and leaves their ports.
    let kept_port = |index: usize| match before_query {
        [first, others @ ..] if others.iter().all(|it| it.port == first.port) => Ok(first.port),
        [] => Ok(None),
        hosts if hosts.len() == listed.len() => Ok(hosts[index].port),
        _ if parameter(url, &["port"]).is_some() => Ok(None),
        _ => Err("a port for each host in the host parameter"),
    };
    let server = |(index, text): (usize, &&str)| {
        let (host, port) = host_and_port(text)?;
        let port = if port.is_some() { port } else { kept_port(index)? };
        Ok(Server::new(protocol, &host, port))
    };
    listed.iter().enumerate().map(server).collect()
}

fn host_and_port(text: &str) -> Result<(String, Option<u16>), Expected> {
    let text = text.trim();
    if text.starts_with('@') {
        return Err(
            "a host, or a socket's directory that starts with /; the driver cannot use an \
                    abstract socket, whose name starts with @"
                .into(),
        );
    }
    // A path or a bare IPv6 address may have colons of its own.
    if text.starts_with('/') || text.parse::<IpAddr>().is_ok() {
        return Ok((text.to_owned(), None));
    }
    match Host::parse_list(text).as_deref() {
        Ok([host]) => Ok((host.name.clone(), host.port)),
        _ => Err("hosts such as db1,db2:5433, or a path that starts with /, as the host".into()),
    }
}

/// For a PostgreSQL URL with no host: those in `PGHOST`, or else the local socket.
fn default_servers() -> Result<(Vec<Server>, Origin), Expected> {
    let protocol = Protocol::Postgres;
    let Some(hosts) = protocol.variable("PGHOST") else {
        let [packaged, original] = DEFAULT_SOCKET_DIRECTORIES;
        let directory = if Path::new(packaged).is_dir() { packaged } else { original };
        return Ok((vec![Server::new(protocol, directory, None)], Origin::Default));
    };
    let server = |text| host_and_port(text).map(|(host, port)| Server::new(protocol, &host, port));
    let servers: Result<_, _> = hosts.split(',').map(server).collect();
    let servers = servers.map_err(|_| "a host, since PGHOST has none that is valid")?;
    Ok((servers, Origin::Variable("PGHOST".into())))
}

fn set_addresses(servers: &mut Vec<Server>, list: &str) -> Result<(), Expected> {
    const EXPECTED: &str = "one IP address for each host in the hostaddr parameter";
    let addresses: Result<Vec<IpAddr>, _> = list.split(',').map(|it| it.trim().parse()).collect();
    let addresses = addresses.map_err(|_| EXPECTED)?;
    if servers.is_empty() {
        servers.extend(
            addresses.iter().map(|it| Server::new(Protocol::Postgres, &it.to_string(), None)),
        );
    }
    if servers.len() != addresses.len() || servers.iter().any(|it| it.socket().is_some()) {
        return Err(EXPECTED.into());
    }
    servers.iter_mut().zip(addresses).for_each(|(it, ip_address)| it.ip_address = Some(ip_address));
    Ok(())
}

fn set_ports(servers: &mut [Server], list: &str) -> Result<(), Expected> {
    let ports: Result<Vec<u16>, _> = list.split(',').map(|it| it.trim().parse()).collect();
    let ports = ports.ok().filter(|ports| [1, servers.len()].contains(&ports.len()));
    let ports = ports.ok_or("one port, or one for each host, in the port parameter or PGPORT")?;
    servers.iter_mut().zip(ports.iter().cycle()).for_each(|(it, port)| it.port = *port);
    Ok(())
}
