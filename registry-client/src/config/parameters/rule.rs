//! The rules for the parameters whose treatment depends on their value and on the rest of the URL.

use rollkeep_api::{
    StoreUrl,
    sql_url::{SOCKET, database, has_use_statement, parameter},
};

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

    /// Whether a value that the rule accepts still gets a warning that it has no effect.
    pub fn warns(self) -> bool {
        matches!(self, Self::NamedHost | Self::NoUse | Self::Writable)
    }

    pub fn accepts(self, value: &str, url: &StoreUrl) -> bool {
        let lower = value.to_ascii_lowercase();
        match self {
            Self::Protocol => {
                lower == "tcp" || (lower == "socket" && parameter(url, SOCKET).is_some())
            }
            Self::SameDatabase => value.is_empty() || value == database(url),
            Self::NamedHost => {
                parameter(url, &["host", "hostaddr"]).is_some() || !url.hosts().is_empty()
            }
            Self::NoUse => !has_use_statement(value),
            Self::Writable => {
                let mut rest = words(&lower).skip_while(|word| *word != "query_only");
                rest.next().is_none() || rest.next().is_some_and(is_off)
            }
        }
    }
}

pub(super) fn is_off(value: &str) -> bool {
    ["false", "no", "off", "0"].iter().any(|off| off.eq_ignore_ascii_case(value.trim()))
}

fn words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
