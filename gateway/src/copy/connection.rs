//! The session with the ZooKeeper that a copy reads or writes.

use std::fmt;

use rollkeep::{
    Config, Error, ErrorKind, Result,
    api::{Host, Setting, Settings},
};
use rollkeep_ensemble::{
    Tls,
    zookeeper::{DEFAULT_PORT, digest, tls_options},
};
use zookeeper_client as driver;

use crate::tree::path;

/// How many nodes are read or written at once.
pub(super) const NODES_IN_FLIGHT: usize = 256;

/// A session with a ZooKeeper, and the part of its tree that a copy covers.
pub struct ZooKeeper {
    pub(super) driver: driver::Client,
    /// The path of the highest node that the copy covers.
    pub(super) top: String,
    pub(super) has_account: bool,
}

impl ZooKeeper {
    /// Connects with the settings of Rollkeep's `zookeeper` back end: its hosts, account and TLS
    /// files. A namespace limits a copy to that node and its descendants. They keep their paths.
    ///
    /// This writes nothing to the tree.
    pub async fn connect(config: impl Into<Config>) -> Result<Self> {
        let resolved = config.into().resolve()?;
        let (backend, settings) = (resolved.plugin().name(), resolved.settings());
        if backend != "zookeeper" {
            let message = format!("expected a ZooKeeper, as in zookeeper://host, not {backend}");
            return Err(Error::new(ErrorKind::Config, message));
        }
        for warning in resolved.warnings() {
            tracing::warn!("{warning}");
        }
        let mut connector = driver::Client::connector()
            .with_session_timeout(settings.duration(&Setting::SESSION_TIMEOUT)?)
            .with_connection_timeout(settings.duration(&Setting::CONNECTION_TIMEOUT)?)
            .with_fail_eagerly();
        let digest = digest(settings)?;
        if let Some(digest) = &digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        let addresses = addresses(settings);
        let connected = match Tls::load(settings)? {
            Some(tls) => connector.with_tls(tls_options(&tls)?).secure_connect(&addresses).await,
            None => connector.connect(&addresses).await,
        };
        let driver = connected.map_err(|cause| failure("connect to", &addresses, cause))?;
        let top = settings.namespace()?.root().to_string();
        Ok(Self { driver, top, has_account: digest.is_some() })
    }

    /// Whether the path is that of the top node or of one of its descendants.
    pub(super) fn covers(&self, path: &str) -> bool {
        let rest = path.strip_prefix(self.top.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The paths above the top node, from its parent up to the root.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = &str> {
        path::and_ancestors(&self.top).skip(1)
    }
}

/// Leaves out the driver, which holds the session's password.
impl fmt::Debug for ZooKeeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZooKeeper").field("top", &self.top).finish_non_exhaustive()
    }
}

/// The error for a request that failed, such as "cannot read /a in ZooKeeper".
pub(super) fn failure(action: &str, subject: &str, cause: driver::Error) -> Error {
    use driver::Error::{
        AuthFailed, BadArguments, BadVersion, InvalidAcl, NoAuth, NoNode, NodeExists,
        QuotaExceeded, Unimplemented, UnmarshalError,
    };
    let kind = match cause {
        NoAuth | AuthFailed => ErrorKind::Denied,
        NoNode | NodeExists | BadVersion => ErrorKind::ConditionFailed,
        InvalidAcl | BadArguments(_) | QuotaExceeded | Unimplemented | UnmarshalError { .. } => {
            ErrorKind::Store
        }
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("ZooKeeper: cannot {action} {subject}")).with_source(cause)
}

fn addresses(settings: &Settings) -> String {
    let listed = settings.text(&Setting::EFFECTIVE_HOST).unwrap_or_default();
    let hosts = Host::parse_list(listed).unwrap_or_default();
    hosts.iter().map(|host| host.address(DEFAULT_PORT)).collect::<Vec<_>>().join(",")
}
