//! Accepts connections, within the limits on their number.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_rustls::TlsAcceptor;

use super::{connection::Handshake, term::Term};
use crate::{address_counts::AddressCounts, config::GatewayConfig, service::count_exceeded_limit};

/// The pause after `accept` fails, as it does when the process has no file descriptor left.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// A flood of connections must not flood the log too.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// Dropping the call closes every connection.
pub(super) async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    config: Arc<GatewayConfig>,
    current: watch::Receiver<Option<Arc<Term>>>,
) -> Infallible {
    let counts = Arc::default();
    let mut tasks = JoinSet::new();
    let mut next_warning = Instant::now();
    let mut warn = |message: String| {
        if Instant::now() >= next_warning {
            next_warning = Instant::now() + WARNING_INTERVAL;
            tracing::warn!("{message}");
        }
    };
    loop {
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(cause) => {
                warn(format!("cannot accept a connection: {cause}"));
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        while tasks.try_join_next().is_some() {}
        let address = peer.ip().to_canonical();
        match Slot::take(&counts, address, &config) {
            Ok(slot) => {
                let (config, current, tls) = (config.clone(), current.clone(), tls.clone());
                tasks.spawn(async move {
                    let result = Handshake { config, current, address }.run(socket, tls).await;
                    drop(slot);
                    if let Err(cause) = result {
                        tracing::debug!("closed the connection from {peer}: {cause}");
                    }
                });
            }
            Err(setting) => {
                count_exceeded_limit(setting);
                warn(format!(
                    "refusing a connection from {address}, because the limit {setting} is reached"
                ));
            }
        }
    }
}

/// Counts one connection until it is dropped.
struct Slot {
    counts: Arc<Mutex<AddressCounts>>,
    address: IpAddr,
}

impl Slot {
    /// Fails with the name of the setting that leaves no room.
    fn take(
        counts: &Arc<Mutex<AddressCounts>>,
        address: IpAddr,
        config: &GatewayConfig,
    ) -> Result<Self, &'static str> {
        let mut locked = counts.lock();
        if locked.total() >= config.max_connections {
            return Err("max-connections");
        }
        if locked.of(address) >= config.max_connections_per_address {
            return Err("max-connections-per-address");
        }
        locked.add(address);
        Ok(Self { counts: counts.clone(), address })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.counts.lock().remove(self.address);
    }
}
