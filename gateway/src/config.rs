//! What an operator can set.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use rollkeep::{Error, ErrorKind, Result};

use crate::tree::Account;

/// The session timeout that a gateway's own client should have. A standby takes over this long
/// after the serving gateway has died, and that must be well within the timeouts of the clients.
pub const STORE_SESSION_TIMEOUT: Duration = Duration::from_secs(6);

/// The heartbeat interval that goes with [`STORE_SESSION_TIMEOUT`].
pub const STORE_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// The settings of a [`Gateway`](crate::Gateway). Give all the gateways of one store the same ones,
/// except for the address.
#[derive(Debug, Clone)]
#[must_use = "settings do nothing until they are given to `Gateway::bind`"]
pub struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) min_session_timeout: Duration,
    pub(crate) max_session_timeout: Duration,
    pub(crate) max_connections: usize,
    pub(crate) max_connections_per_address: usize,
    pub(crate) max_unanswered_requests: usize,
    pub(crate) max_watches: usize,
    pub(crate) max_unsent_bytes: usize,
    pub(crate) sweep_interval: Duration,
    pub(crate) checkpoint_after: usize,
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

impl Default for Settings {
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
            checkpoint_after: 2 << 20,
            tls: None,
            tls_client_ca: None,
            accounts: Vec::new(),
            super_account: None,
            restored: false,
        }
    }
}

impl Settings {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The address to listen on. The default is `127.0.0.1:2181`. Port 0 picks a free port.
    pub fn listen(self, listen: SocketAddr) -> Self {
        Self { listen, ..self }
    }

    /// The shortest session timeout that a client is given. The default is 4 s.
    pub fn min_session_timeout(self, min_session_timeout: Duration) -> Self {
        Self { min_session_timeout, ..self }
    }

    /// The longest session timeout that a client is given. The default is 40 s.
    pub fn max_session_timeout(self, max_session_timeout: Duration) -> Self {
        Self { max_session_timeout, ..self }
    }

    /// The most connections. Further ones are closed at once. The default is 20,000.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// The most connections from one IP address. The default is 1,000.
    pub fn max_connections_per_address(self, max_connections_per_address: usize) -> Self {
        Self { max_connections_per_address, ..self }
    }

    /// The gateway stops reading from a connection while this many of its requests, or 4 MiB of
    /// them, wait for the store. The default is 1,000.
    pub fn max_unanswered_requests(self, max_unanswered_requests: usize) -> Self {
        Self { max_unanswered_requests, ..self }
    }

    /// A connection is closed if it sets more watches than this, or if their paths take more than
    /// 256 bytes for each allowed watch. The default is 500,000.
    pub fn max_watches(self, max_watches: usize) -> Self {
        Self { max_watches, ..self }
    }

    /// A connection is closed if more than this many bytes of replies and events wait to be sent to
    /// it. The default is 64 MiB.
    pub fn max_unsent_bytes(self, max_unsent_bytes: usize) -> Self {
        Self { max_unsent_bytes, ..self }
    }

    /// How often emptied containers and expired TTL nodes are deleted. The default is 60 s, as in
    /// ZooKeeper.
    pub fn sweep_interval(self, sweep_interval: Duration) -> Self {
        Self { sweep_interval, ..self }
    }

    /// By how many bytes the journal must grow before a checkpoint replaces it. Each entry counts
    /// 1 KiB more than its size. The default is 2 MiB.
    pub fn checkpoint_after(self, checkpoint_after: usize) -> Self {
        Self { checkpoint_after, ..self }
    }

    /// Accepts only TLS connections. The files hold the certificate chain and its key, as PEM.
    pub fn tls(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { tls: Some(TlsFiles { certificate: certificate.into(), key: key.into() }), ..self }
    }

    /// Requires each TLS client to have a certificate from an authority in this PEM file.
    pub fn tls_client_ca(self, file: impl Into<PathBuf>) -> Self {
        Self { tls_client_ca: Some(file.into()), ..self }
    }

    /// Admits this account. Once any account is given, a client must authenticate as one of them,
    /// or as the super account, before its first request.
    pub fn account(mut self, account: Account) -> Self {
        self.accounts.push(account);
        self
    }

    /// The account that passes every ACL, like ZooKeeper's `superDigest`.
    pub fn super_account(self, account: Account) -> Self {
        Self { super_account: Some(account), ..self }
    }

    /// Says that the store was restored from a backup. When this gateway first serves, it ends every
    /// session, and raises the zxid above any that clients can have seen.
    pub fn restored(self, restored: bool) -> Self {
        Self { restored, ..self }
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
            ("checkpoint-after", self.checkpoint_after == 0),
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
