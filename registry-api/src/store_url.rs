use std::fmt;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

/// The drivers that SQLAlchemy names after a `+`. Other suffixes, such as `+srv`, change what the
/// URL means, so they stay in the scheme.
const DRIVERS: [(&[&str], &[&str]); 3] = [
    (
        &["postgres", "postgresql"],
        &["psycopg", "psycopg_async", "psycopg2", "psycopg2cffi", "asyncpg", "pg8000"],
    ),
    (
        &["mysql", "mariadb"],
        &[
            "mysqldb",
            "pymysql",
            "mysqlconnector",
            "mariadbconnector",
            "asyncmy",
            "aiomysql",
            "cymysql",
        ],
    ),
    (&["sqlite"], &["pysqlite", "aiosqlite"]),
];

/// The error for text that is not a valid [`StoreUrl`] or list of hosts. It contains no part of
/// that text, so it cannot reveal a password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParseError(&'static str);

impl ParseError {
    /// What the text should have been, for [`Settings::invalid`](crate::Settings::invalid).
    pub fn expected(&self) -> &str {
        self.0
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected {}", self.0)
    }
}

impl std::error::Error for ParseError {}

/// One address of a store.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// A name or an IP address, without brackets.
    pub name: String,
    /// The port, if one was given.
    pub port: Option<u16>,
}

impl Host {
    /// Reads `host`, `host:port` or `[::1]:port`, several of them separated by commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, ParseError> {
        text.split(',').map(str::trim).filter(|host| !host.is_empty()).map(Self::parse).collect()
    }

    fn parse(text: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str = "hosts such as db1:5432,db2:5432; in a password, write @ / ? and % \
                                as %40 %2F %3F and %25";
        let url = url::Url::parse(&format!("store://{text}")).map_err(|_| ParseError(EXPECTED))?;
        let bare = url.username().is_empty() && url.path().is_empty() && url.fragment().is_none();
        let name = url.host_str().filter(|_| bare).ok_or(ParseError(EXPECTED))?;
        Ok(Self { name: decode(name.trim_matches(['[', ']']))?, port: url.port() })
    }

    /// `host:port`, with `default_port` where none was given.
    pub fn address(&self, default_port: u16) -> String {
        Self { name: self.name.clone(), port: self.port.or(Some(default_port)) }.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.contains(':') {
            write!(f, "[{}]", self.name)?;
        } else {
            f.write_str(&self.name)?;
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// A store's URL, split into its parts.
///
/// It has the form `scheme://user:password@h1:1,h2:2/path?name=value` or `scheme:path?name=value`.
/// Parsing removes a leading `jdbc:`, a driver's name as in `postgresql+psycopg:`, and `http://` or
/// `https://` before etcd's hosts.
///
/// `Display` and `Debug` show only the scheme, the hosts and the path, so they never reveal a
/// password.
///
/// ```
/// # use rollkeep_api::StoreUrl;
/// let url = StoreUrl::parse("jdbc:postgresql://app:secret@h1,h2:6432/db?sslmode=require")?;
/// assert_eq!(url.hosts()[0].address(5432), "h1:5432");
/// assert_eq!(url.to_string(), "postgresql://h1,h2:6432/db");
/// # Ok::<(), rollkeep_api::ParseError>(())
/// ```
#[derive(Clone)]
pub struct StoreUrl {
    scheme: String,
    qualifier: Option<&'static str>,
    user: Option<String>,
    password: Option<SecretString>,
    hosts: Vec<Host>,
    path: String,
    /// A parameter with no `=` has no value.
    parameters: Vec<(String, Option<SecretString>)>,
}

impl StoreUrl {
    /// The words that end the name of a password parameter, with a common misspelling.
    #[doc(hidden)]
    pub const PASSWORD_NAMES: [&str; 5] = ["password", "pasword", "passwd", "pwd", "digest"];

    /// Reads a URL.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str =
            "a URL such as postgres://user:password@host/database or sqlite:registry.db";
        let text = text.trim();
        let is_jdbc = text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"));
        let (scheme, rest) =
            text[if is_jdbc { 5 } else { 0 }..].split_once(':').ok_or(ParseError(EXPECTED))?;
        let scheme = scheme.to_ascii_lowercase();
        let (scheme, driver) = split_driver(&scheme);
        if !is_scheme(scheme) {
            return Err(ParseError(EXPECTED));
        }
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (location, qualifier) = match (scheme, driver) {
            ("etcd", _) => without_http(location)?,
            // In SQLAlchemy, a path after three slashes is relative.
            ("sqlite", Some(_)) => {
                (location.strip_prefix("///").unwrap_or(location).into(), driver)
            }
            _ => (location.to_owned(), driver),
        };
        let (authority, path) = match location.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", location.as_str()),
        };
        let (account, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        refuse_stray_password(hosts, path, query)
            .map_err(|error| refuse_failover_mode(scheme, path).err().unwrap_or(error))?;
        let (user, password) = match account.split_once(':') {
            Some((user, password)) => (user, Some(decode(password)?.into())),
            None => (account, None),
        };
        let parameters = query.split('&').filter_map(|text| {
            let (name, value) = url::form_urlencoded::parse(text.as_bytes()).next()?;
            Some((name.into(), text.contains('=').then(|| (*value).into())))
        });
        Ok(Self {
            scheme: scheme.to_owned(),
            qualifier,
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password,
            hosts: Host::parse_list(hosts)?,
            path: decode(path)?,
            parameters: parameters.collect(),
        })
    }

    /// The scheme, in lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// What parsing removed after the scheme: a driver's name, or `http` or `https` before the hosts.
    #[doc(hidden)]
    pub fn qualifier(&self) -> Option<&str> {
        self.qualifier
    }

    /// The user before the hosts.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The password before the hosts.
    pub fn password(&self) -> Option<&str> {
        self.password.as_ref().map(ExposeSecret::expose_secret)
    }

    /// The hosts, in the order given.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The text after the hosts, including its leading slash. In a URL without `//`, it is the text
    /// after the scheme.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The query's names and values, in the order given.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parameters_as_written().map(|(name, value)| (name, value.unwrap_or_default()))
    }

    /// Like [`parameters`](Self::parameters), but `?ssl` has no value and `?ssl=` an empty one.
    #[doc(hidden)]
    pub fn parameters_as_written(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let parameters = self.parameters.iter();
        parameters.map(|(name, value)| (name.as_str(), value.as_ref().map(|it| it.expose_secret())))
    }

    /// Fails for a URL such as `jdbc:mysql:loadbalance://h1,h2/db`.
    #[doc(hidden)]
    pub fn refuse_failover_mode(&self) -> Result<(), ParseError> {
        refuse_failover_mode(&self.scheme, &self.path)
    }

    /// Whether this text contains a password parameter, as in `app;password=secret`. That
    /// happens when a URL has the wrong separator.
    #[doc(hidden)]
    pub fn has_password_inside(text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        // A name with a dot, such as `app.password`, is a custom option of PostgreSQL.
        let is_password = |name: &str| {
            let mut starts =
                Self::PASSWORD_NAMES.iter().filter_map(|it| name.trim_end().strip_suffix(it));
            starts.any(|start| !start.ends_with('.'))
        };
        text.rsplit('=').skip(1).any(is_password)
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        let slashes = if hosts.is_empty() { "" } else { "//" };
        write!(f, "{}:{slashes}{}{}", self.scheme, hosts.join(","), self.path)
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoreUrl({self})")
    }
}

/// The scheme without a known driver's name, and that name.
fn split_driver(scheme: &str) -> (&str, Option<&'static str>) {
    let split = scheme.split_once('+').and_then(|(base, suffix)| {
        let (_, drivers) = DRIVERS.iter().find(|(schemes, _)| schemes.contains(&base))?;
        Some((base, Some(*drivers.iter().find(|driver| **driver == suffix)?)))
    });
    split.unwrap_or((scheme, None))
}

/// Turns `//http://h1,http://h2/path` into `//h1,h2/path`, and returns the scheme that it removed.
fn without_http(location: &str) -> Result<(String, Option<&'static str>), ParseError> {
    let (mut kept, mut removed) = (String::new(), None);
    let mut rest = location;
    while let Some(next) = rest.chars().next() {
        let starts_with = |scheme: &&str| {
            let (start, after) = rest.split_at_checked(scheme.len()).unwrap_or_default();
            start.eq_ignore_ascii_case(scheme) && after.starts_with("://")
        };
        let is_at_host = kept == "//" || kept.ends_with([',', '@']);
        let Some(scheme) = ["http", "https"].into_iter().find(|it| is_at_host && starts_with(it))
        else {
            kept.push(next);
            rest = &rest[next.len_utf8()..];
            continue;
        };
        if removed.replace(scheme).is_some_and(|earlier| earlier != scheme) {
            return Err(ParseError("http:// or https:// before the hosts, but not both"));
        }
        // The previous address may end in a slash.
        if kept.ends_with("/,") {
            kept.remove(kept.len() - 2);
        }
        rest = &rest[scheme.len() + "://".len()..];
    }
    Ok((kept, removed))
}

/// A password with an unescaped `/` or `?`, or one after a forgotten `//` or `?`, would be shown as
/// a part of the hosts or the path.
fn refuse_stray_password(hosts: &str, path: &str, query: &str) -> Result<(), ParseError> {
    let mut names = query.split('&').filter_map(|parameter| parameter.split('=').next());
    // The colon of SQLite's `file:` does not start a password.
    let path = path.strip_prefix("file:").unwrap_or(path);
    let path_has_account =
        path.rsplit_once('@').is_some_and(|(before, _)| !hosts.is_empty() || before.contains(':'));
    if path_has_account || names.any(|name| name.contains('@')) {
        return Err(ParseError(
            "scheme://user:password@host/path, with no @ after the hosts; in a password, write \
             @ / ? and % as %40 %2F %3F and %25",
        ));
    }
    let has_parameter = !hosts.is_empty() && (hosts.contains('=') || path.contains('='));
    if has_parameter || StoreUrl::has_password_inside(path) {
        return Err(ParseError("its parameters after a ?, as in ?user=app&sslmode=require"));
    }
    Ok(())
}

/// MySQL's Java drivers accept a word after the scheme that says how to choose among the hosts.
fn refuse_failover_mode(scheme: &str, path: &str) -> Result<(), ParseError> {
    let has_mode = path.split_once("://").is_some_and(|(mode, _)| is_scheme(mode));
    if has_mode && ["mysql", "mariadb"].contains(&scheme) {
        return Err(ParseError(
            "a URL such as jdbc:mysql://h1,h2/database, without loadbalance:, aurora:, \
             sequential: or a similar word; of several hosts, the one that accepts writes is used",
        ));
    }
    Ok(())
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

fn decode(text: &str) -> Result<String, ParseError> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(Into::into)
        .map_err(|_| ParseError("percent escapes that form valid UTF-8; write % itself as %25"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_taken_apart() {
        let text =
            "JDBC:PostgreSQL://app:p%40ss@h1:5432,[::1],h3/db?sslmode=require&password=x%26y";
        let url = StoreUrl::parse(text).unwrap();
        assert_eq!((url.user(), url.password()), (Some("app"), Some("p@ss")));
        let hosts: Vec<_> = url.hosts().iter().map(|host| host.address(1)).collect();
        assert_eq!(hosts, ["h1:5432", "[::1]:1", "h3:1"]);
        assert_eq!(
            url.parameters().collect::<Vec<_>>(),
            [("sslmode", "require"), ("password", "x&y")]
        );
        assert_eq!(url.to_string(), "postgresql://h1:5432,[::1],h3/db");
    }

    #[test]
    fn a_url_without_hosts_is_a_path() {
        let forms =
            [("memory:", ""), ("sqlite:a b.db?x=1", "a b.db"), ("sqlite:///var/r.db", "/var/r.db")];
        for (text, path) in forms {
            let url = StoreUrl::parse(text).unwrap();
            assert_eq!((url.hosts(), url.path()), (&[][..], path));
        }
    }

    #[test]
    fn a_sqlite_uri_is_kept_whole() {
        for path in ["file:r.db", "file:///home/a@b/r.db", "file://localhost/r.db"] {
            let url = StoreUrl::parse(&format!("jdbc:sqlite:{path}?mode=ro")).unwrap();
            assert_eq!((url.hosts(), url.path()), (&[][..], path));
            assert_eq!(url.parameters().collect::<Vec<_>>(), [("mode", "ro")]);
        }
    }

    #[test]
    fn a_drivers_name_and_http_are_dropped() {
        for (text, plain, qualifier) in [
            ("postgresql+psycopg_async://h/db", "postgresql://h/db", Some("psycopg_async")),
            ("MySQL+PyMySQL://h/db", "mysql://h/db", Some("pymysql")),
            ("sqlite+aiosqlite:///r.db", "sqlite:r.db", Some("aiosqlite")),
            ("sqlite+pysqlite:////var/r.db", "sqlite:/var/r.db", Some("pysqlite")),
            ("mysql+srv://h/db", "mysql+srv://h/db", None),
            ("etcd://http://a:1/,HTTP://b:2/prod", "etcd://a:1,b:2/prod", Some("http")),
            ("etcd://app:secret@https://a:1", "etcd://a:1", Some("https")),
            ("etcd://http:1/é", "etcd://http:1/é", None),
        ] {
            let url = StoreUrl::parse(text).unwrap();
            assert_eq!((url.to_string().as_str(), url.qualifier()), (plain, qualifier));
        }
        assert!(StoreUrl::parse("etcd://https://a,http://b").is_err());
    }

    #[test]
    fn a_password_that_is_not_escaped_is_refused() {
        for text in [
            "mysql://app:12/34@db/x",
            "mysql://app:se/cret@db/x",
            "mysql://app:se?cret@db/x",
            "mysql://app:12?34@db/x",
            "mysql://app:s@ec/ret@db/x",
            "mysql:app:secret@db/x",
        ] {
            assert!(StoreUrl::parse(text).unwrap_err().expected().contains("%2F"), "{text}");
        }
    }

    #[test]
    fn parameters_without_their_question_mark_are_refused() {
        for text in ["mysql://db/x&password=secret", "mysql://db;password=secret"] {
            assert!(StoreUrl::parse(text).unwrap_err().expected().contains("after a ?"), "{text}");
        }
    }
}
