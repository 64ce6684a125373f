//! The rules for the parameters whose treatment depends on their value and on the rest of the URL.

use rollkeep_api::StoreUrl;

use crate::config::names::relaxed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Pass,
    Warn,
    Refuse,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// MySQL's `protocol` passes as `tcp`, or as `socket` if the URL names a socket.
    Protocol,
    /// Passes if it names the database that the URL names anyway.
    SameDatabase,
    /// Gets a warning if the URL names a host. Otherwise it would choose the host.
    NamedHost,
    /// SQL that gets a warning, unless it switches to another database.
    NoUse,
    /// A pragma that gets a warning, unless it forbids writes.
    Writable,
}

impl Rule {
    /// The rule with this name in the table.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "protocol" => Self::Protocol,
            "same-database" => Self::SameDatabase,
            "named-host" => Self::NamedHost,
            "no-use" => Self::NoUse,
            "writable" => Self::Writable,
            _ => return None,
        })
    }

    pub fn verdict(self, value: &str, url: &StoreUrl) -> Verdict {
        let lower = value.to_ascii_lowercase();
        let (is_acceptable, if_acceptable) = match self {
            Self::Protocol => {
                let socket = parameter(url, &["socket", "unixsocket", "localsocket", "socketpath"]);
                (lower == "tcp" || (lower == "socket" && socket.is_some()), Verdict::Pass)
            }
            Self::SameDatabase => (value.is_empty() || value == database(url), Verdict::Pass),
            Self::NamedHost => {
                let has_parameter = parameter(url, &["host", "hostaddr"]).is_some();
                (has_parameter || !url.hosts().is_empty(), Verdict::Warn)
            }
            Self::NoUse => {
                (lower.split(';').all(|it| words(it).next() != Some("use")), Verdict::Warn)
            }
            Self::Writable => {
                let mut rest = words(&lower).skip_while(|word| *word != "query_only");
                (rest.next().is_none() || rest.next().is_some_and(is_off), Verdict::Warn)
            }
        };
        if is_acceptable { if_acceptable } else { Verdict::Refuse }
    }
}

pub(super) fn is_off(value: &str) -> bool {
    ["false", "no", "off", "0"].iter().any(|off| off.eq_ignore_ascii_case(value.trim()))
}

fn database(url: &StoreUrl) -> &str {
    // `db` is a name for the database only on MySQL.
    let names: &[&str] = match url.scheme() {
        "mysql" | "mariadb" => &["dbname", "database", "db"],
        _ => &["dbname", "database"],
    };
    parameter(url, names).unwrap_or(url.path().trim_matches('/'))
}

fn words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The last value that is not empty, of the parameters with any of these relaxed names.
fn parameter<'u>(url: &'u StoreUrl, names: &[&str]) -> Option<&'u str> {
    let named = url.parameters().filter(|(name, _)| names.contains(&relaxed(name).as_str()));
    named.map(|(_, value)| value.trim()).filter(|value| !value.is_empty()).last()
}
