//! Access control lists, and the identities that they are checked against.

use std::{
    collections::HashSet,
    fmt,
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use rollkeep::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

use crate::wire::{AclEntry, ErrorCode, Permissions};

/// Every operation on a node searches its ACL, and one multi can have 50,000 operations.
const MAX_ENTRIES: usize = 256;

/// An account of ZooKeeper's `digest` scheme: a user's name and a hash of the password.
///
/// Create one from a password, or parse the `user:hash` form that ZooKeeper uses in ACLs:
///
/// ```
/// use rollkeep_gateway::Account;
///
/// fn main() -> rollkeep::Result<()> {
///     let parsed: Account = "super:D/InIHSb7yEEbrWz8b9l71RjZJU=".parse()?;
///     assert_eq!(parsed, Account::new("super", "test"));
///     Ok(())
/// }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Account(String);

impl Account {
    /// Creates the account of a client that authenticates with `user:password`.
    pub fn new(user: &str, password: &str) -> Self {
        Self::from_credentials(&format!("{user}:{password}"))
    }

    pub(crate) fn from_credentials(credentials: &str) -> Self {
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, credentials.as_bytes());
        Self(format!("{}:{}", before_colon(credentials), BASE64_STANDARD.encode(hash)))
    }

    pub(crate) fn user(&self) -> &str {
        before_colon(&self.0)
    }
}

impl FromStr for Account {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let hash = text.split_once(':').and_then(|(_, hash)| BASE64_STANDARD.decode(hash).ok());
        if hash.is_some_and(|hash| hash.len() == SHA1_FOR_LEGACY_USE_ONLY.output_len()) {
            return Ok(Self(text.to_owned()));
        }
        let message = "an account must be written as USER:HASH, where HASH is the SHA-1 hash of \
                       USER:PASSWORD in base64";
        Err(Error::new(ErrorKind::Config, message))
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").field("user", &self.user()).finish_non_exhaustive()
    }
}

/// Who a connection has proved to be.
#[derive(Debug)]
pub(crate) struct Identities {
    pub(crate) address: IpAddr,
    pub(crate) accounts: Vec<Account>,
    /// Whether the connection passes every ACL.
    pub(crate) is_super: bool,
}

impl Identities {
    pub(crate) fn new(address: IpAddr) -> Self {
        Self { address: address.to_canonical(), accounts: Vec::new(), is_super: false }
    }

    /// The answer to `whoAmI`.
    pub(crate) fn names(&self) -> Vec<(&'static str, String)> {
        let users = self.accounts.iter().map(|account| ("digest", account.user().to_owned()));
        let role = self.is_super.then(|| ("super", String::new()));
        [("ip", self.address.to_string())].into_iter().chain(users).chain(role).collect()
    }

    fn matches(&self, entry: &AclEntry) -> bool {
        match (entry.scheme.as_str(), self.address) {
            ("world", _) => entry.id == "anyone",
            ("digest", _) => self.accounts.iter().any(|account| account.0 == entry.id),
            ("ip", IpAddr::V4(address)) => network(&entry.id).is_some_and(|(network, bits)| {
                (address.to_bits() ^ network.to_bits()).leading_zeros() >= bits
            }),
            _ => false,
        }
    }
}

/// A node's access control list.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Acl(pub(crate) Vec<AclEntry>);

impl Acl {
    /// The list that gives everyone these rights.
    pub(crate) fn world(permissions: Permissions) -> Self {
        Self(vec![AclEntry { permissions, scheme: "world".into(), id: "anyone".into() }])
    }

    /// Checks a list that a client wants to set. Drops repeated entries, and replaces an `auth`
    /// entry with one entry for each of the client's accounts. The bytes that this adds are taken
    /// from `room`.
    pub(super) fn resolve(
        asked: &[AclEntry],
        caller: &Identities,
        room: &mut usize,
    ) -> Result<Self, ErrorCode> {
        let mut seen = HashSet::new();
        let mut entries = Vec::new();

        for entry in asked.iter().filter(|entry| seen.insert(*entry)) {
            if entry.scheme == "auth" && !caller.accounts.is_empty() {
                for Account(id) in &caller.accounts {
                    *room = room.checked_sub(id.len()).ok_or(ErrorCode::InvalidAcl)?;
                    let (permissions, scheme) = (entry.permissions, "digest".into());
                    entries.push(AclEntry { permissions, scheme, id: id.clone() });
                }
            } else if is_supported(entry) {
                entries.push(entry.clone());
            } else {
                return Err(ErrorCode::InvalidAcl);
            }
            if entries.len() > MAX_ENTRIES {
                return Err(ErrorCode::InvalidAcl);
            }
        }
        if entries.is_empty() { Err(ErrorCode::InvalidAcl) } else { Ok(Self(entries)) }
    }

    /// Whether the caller has at least one of these rights.
    pub(crate) fn allows(&self, caller: &Identities, any_of: Permissions) -> bool {
        let grants = |entry: &AclEntry| entry.permissions.overlap(any_of) && caller.matches(entry);
        caller.is_super || self.0.iter().any(grants)
    }

    pub(super) fn require(
        &self,
        caller: &Identities,
        any_of: Permissions,
    ) -> Result<(), ErrorCode> {
        if self.allows(caller, any_of) { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }

    /// The entries as the caller may see them. Only an administrator sees password hashes.
    pub(super) fn shown_to(&self, caller: &Identities) -> Vec<AclEntry> {
        let mut entries = self.0.clone();
        if !self.allows(caller, Permissions::ADMIN) {
            for entry in entries.iter_mut().filter(|entry| entry.scheme == "digest") {
                entry.id = format!("{}:x", before_colon(&entry.id));
            }
        }
        entries
    }
}

/// Whether a stored entry has a scheme that the gateway enforces, and an id that is valid in it.
pub(crate) fn is_supported(entry: &AclEntry) -> bool {
    match entry.scheme.as_str() {
        "world" => entry.id == "anyone",
        // Java's `split` drops empty pieces at the end.
        "digest" => entry.id.trim_end_matches(':').split(':').count() == 2,
        "ip" => network(&entry.id).is_some(),
        _ => false,
    }
}

/// Reads `10.0.0.0/8` or a single address. As in ZooKeeper 3.9.3, only IPv4 is valid, and numbers
/// may have leading zeros.
fn network(id: &str) -> Option<(Ipv4Addr, u32)> {
    if id.len() > "255.255.255.255/032".len() {
        return None;
    }
    let (address, bits) = id.split_once('/').unwrap_or((id, "32"));
    let mut numbers = address.split('.');
    let mut octet = || numbers.next()?.parse().ok();
    let address = Ipv4Addr::new(octet()?, octet()?, octet()?, octet()?);
    let bits = bits.parse().ok().filter(|&bits| bits <= 32)?;
    numbers.next().is_none().then_some((address, bits))
}

fn before_colon(text: &str) -> &str {
    text.split_once(':').map_or(text, |(user, _)| user)
}
