//! The gateway's options and their defaults.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use rollkeep::{Error, ErrorKind, Result};

use crate::tree::Account;

/// The options of a [`Gateway`](crate::Gateway).
///
/// Give the same options to all gateways that share a store and a namespace. Only the address may
/// differ.
///
/// ```
/// use std::time::Duration;
///
/// use rollkeep_gateway::{Account, GatewayConfig};
///
/// let config = GatewayConfig::new()
///     .max_session_timeout(Duration::from_secs(60))
///     .account(Account::new("app", "secret"));
/// ```
#[derive(Debug, Clone)]
#[must_use = "a configuration does nothing until it is given to `Gateway::bind`"]
pub struct GatewayConfig {
    pub(crate) listen: SocketAddr,
    pub(crate) min_session_timeout: Duration,
    pub(crate) max_session_timeout: Duration,
    pub(crate) max_connections: usize,
    pub(crate) max_connections_per_address: usize,
    pub(crate) max_unanswered_requests: usize,
    pub(crate) max_watches: usize,
    pub(crate) max_unsent_bytes: usize,
    pub(crate) sweep_interval: Duration,
    pub(crate) checkpoint_after_bytes: usize,
    pub(crate) tls: Option<TlsFiles>,
    pub(crate) tls_client_ca: Option<PathBuf>,
    pub(crate) accounts: Vec<Account>,
    pub(crate) super_account: Option<Account>,
    pub(crate) restored: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct TlsFiles {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 2181).into(),
            min_session_timeout: Duration::from_secs(4),
            max_session_timeout: Duration::from_secs(40),
            max_connections: 20_000,
            max_connections_per_address: 1_000,
            max_unanswered_requests: 1_000,
            max_watches: 500_000,
            max_unsent_bytes: 64 << 20,
            sweep_interval: Duration::from_secs(60),
            checkpoint_after_bytes: 2 << 20,
            tls: None,
            tls_client_ca: None,
            accounts: Vec::new(),
            super_account: None,
            restored: false,
        }
    }
}

impl GatewayConfig {
    /// Creates a configuration in which every option has its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the address for ZooKeeper's clients. The default is `127.0.0.1:2181`. With port 0, the
    /// system picks a free port.
    pub fn listen(self, listen: SocketAddr) -> Self {
        Self { listen, ..self }
    }

    /// Sets the shortest session timeout. A client that asks for less gets this one. The default is
    /// 4 s.
    pub fn min_session_timeout(self, min_session_timeout: Duration) -> Self {
        Self { min_session_timeout, ..self }
    }

    /// Sets the longest session timeout. A client that asks for more gets this one. The default is
    /// 40 s.
    pub fn max_session_timeout(self, max_session_timeout: Duration) -> Self {
        Self { max_session_timeout, ..self }
    }

    /// Limits the number of open connections. At the limit, the gateway closes each new connection
    /// at once. The default is 20,000.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Limits the number of open connections from one IP address. The default is 1,000.
    pub fn max_connections_per_address(self, max_connections_per_address: usize) -> Self {
        Self { max_connections_per_address, ..self }
    }

    /// Limits how many requests of one connection may wait for the store. The default is 1,000.
    ///
    /// At the limit, the gateway stops reading from that connection until the store has caught up.
    /// It also stops reading when the waiting requests add up to 4 MiB.
    pub fn max_unanswered_requests(self, max_unanswered_requests: usize) -> Self {
        Self { max_unanswered_requests, ..self }
    }

    /// Limits the number of watches of one connection. The default is 500,000.
    ///
    /// The gateway closes a connection that sets more. It also closes a connection whose watched
    /// paths add up to more than `256 * max_watches` bytes.
    pub fn max_watches(self, max_watches: usize) -> Self {
        Self { max_watches, ..self }
    }

    /// Limits the bytes of replies and events that wait to be sent on one connection. The gateway
    /// closes a connection that exceeds the limit. The default is 64 MiB.
    pub fn max_unsent_bytes(self, max_unsent_bytes: usize) -> Self {
        Self { max_unsent_bytes, ..self }
    }

    /// Sets how often the gateway deletes expired TTL nodes, and containers whose last child is
    /// gone. The default is 60 s, as in ZooKeeper.
    pub fn sweep_interval(self, sweep_interval: Duration) -> Self {
        Self { sweep_interval, ..self }
    }

    /// Sets the least number of bytes that the gateway adds to its journal between two checkpoints.
    /// The default is 2 MiB.
    ///
    /// The journal is the list of recent changes in the store, and a checkpoint is a copy of all
    /// nodes. Each entry of the journal counts as its size plus 1 KiB.
    pub fn checkpoint_after_bytes(self, checkpoint_after_bytes: usize) -> Self {
        Self { checkpoint_after_bytes, ..self }
    }

    /// Makes the gateway accept only TLS connections. The arguments are the paths of two PEM files:
    /// the certificate chain and its private key.
    pub fn tls(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { tls: Some(TlsFiles { certificate: certificate.into(), key: key.into() }), ..self }
    }

    /// Requires each client to present a certificate from one of the authorities in this PEM file.
    /// You must also call [`tls`](Self::tls).
    pub fn tls_client_ca(self, file: impl Into<PathBuf>) -> Self {
        Self { tls_client_ca: Some(file.into()), ..self }
    }

    /// Adds an account that may use the gateway. Call it once for each account.
    ///
    /// By default the gateway admits every client. If you add an account, each client must
    /// authenticate as an added account, or as the super account, before its first request.
    pub fn account(mut self, account: Account) -> Self {
        self.accounts.push(account);
        self
    }

    /// Sets the account that has every right on every node, like ZooKeeper's `superDigest`.
    pub fn super_account(self, account: Account) -> Self {
        Self { super_account: Some(account), ..self }
    }

    /// Tells the gateway that the store was restored from a backup. Use it for one start only.
    ///
    /// When this gateway first serves, it ends every session, and raises the zxid above all those
    /// that clients can have seen.
    pub fn restored(self) -> Self {
        Self { restored: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |message: String| Err(Error::new(ErrorKind::Config, message));
        let (min, max) = (self.min_session_timeout, self.max_session_timeout);
        let zero = [
            ("min-session-timeout", min.as_millis() == 0),
            ("max-connections", self.max_connections == 0),
            ("max-connections-per-address", self.max_connections_per_address == 0),
            ("max-unanswered-requests", self.max_unanswered_requests == 0),
            ("max-watches", self.max_watches == 0),
            ("max-unsent-bytes", self.max_unsent_bytes == 0),
            ("sweep-interval", self.sweep_interval.is_zero()),
            ("checkpoint-after-bytes", self.checkpoint_after_bytes == 0),
        ];
        if let Some((name, _)) = zero.iter().find(|(_, is_zero)| *is_zero) {
            return refuse(format!("{name} must be more than zero"));
        }
        if min > max {
            return refuse(format!(
                "min-session-timeout ({min:?}) is longer than max-session-timeout ({max:?})"
            ));
        }
        if i32::try_from(max.as_millis()).is_err() {
            return refuse("max-session-timeout must be at most 24 days".to_owned());
        }
        if self.tls_client_ca.is_some() && self.tls.is_none() {
            return refuse("tls-client-ca needs a TLS certificate and key".to_owned());
        }
        Ok(())
    }
}
