//! `rollkeep serve`: runs a gateway, which speaks ZooKeeper's protocol and keeps its data in the
//! store.

mod accounts;
mod monitoring;

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::Args;
use futures::future::OptionFuture;
use rollkeep::Client;
use rollkeep_gateway::{Gateway, GatewayConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::oneshot;

use self::monitoring::Monitoring;
use crate::{
    arguments::parse_duration,
    context::Context,
    error::{CliResult, ok_if_signalled},
    signals::Signals,
};

const SECURITY: &str = "Security";
const LIMITS: &str = "Limits";

#[derive(Args)]
#[command(after_help = "For a standby, start a second gateway with the same store, namespace and \
                        options. One gateway serves, and the others wait to take over.")]
pub struct Serve {
    /// The IP address and port for ZooKeeper's clients [default: 127.0.0.1:2181]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Answer HTTP requests for /metrics, /ready and /health on this IP address and port
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// The shortest session timeout that a client gets [default: 4s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    min_session_timeout: Option<Duration>,
    /// The longest session timeout that a client gets [default: 40s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_session_timeout: Option<Duration>,
    /// How often to delete expired TTL nodes, and containers that became empty [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    sweep_interval: Option<Duration>,
    /// Add at least this much to the journal of changes between two checkpoints [default: 2097152]
    #[arg(long, value_name = "BYTES")]
    checkpoint_after_bytes: Option<NonZeroUsize>,
    /// End every session and raise the zxid. Use it once, after restoring the store from a backup
    #[arg(long)]
    restored: bool,

    /// Accept only TLS connections, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = SECURITY)]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = SECURITY)]
    tls_key: Option<PathBuf>,
    /// Require client certificates from the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = SECURITY)]
    tls_client_ca: Option<PathBuf>,
    /// Admit only the digest accounts in this file. Each line is user:base64(sha1(user:password))
    #[arg(long, value_name = "FILE", help_heading = SECURITY)]
    accounts_file: Option<PathBuf>,
    /// Give every right on every node to the one account in this file, written in the same form
    #[arg(long, value_name = "FILE", help_heading = SECURITY)]
    super_account_file: Option<PathBuf>,

    /// The most open connections [default: 20000]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    max_connections: Option<NonZeroUsize>,
    /// The most open connections from one IP address [default: 1000]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    max_connections_per_address: Option<NonZeroUsize>,
    /// The most requests of one connection that may wait for the store [default: 1000]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    max_unanswered_requests: Option<NonZeroUsize>,
    /// The most watches of one connection [default: 500000]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    max_watches: Option<NonZeroUsize>,
    /// The most bytes that may wait to be sent on one connection [default: 67108864]
    #[arg(long, value_name = "BYTES", help_heading = LIMITS)]
    max_unsent_bytes: Option<NonZeroUsize>,
}

impl Serve {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let store = Gateway::client_config(context.config()?).resolve()?;
        let is_in_memory = store.plugin().name() == "memory";
        let gateway_config = self.gateway_config()?;
        let mut signals = Signals::catch()?;
        // Metrics that are made before the recorder is installed would never be reported.
        let monitoring = OptionFuture::from(self.metrics_listen.map(Monitoring::bind));
        let monitoring = monitoring.await.transpose()?;
        let gateway = Gateway::bind(gateway_config).await?;
        tracing::info!("listening on {}", gateway.local_addr());
        raise_open_files_limit();
        if is_in_memory {
            tracing::warn!("the store is in memory, so all nodes are lost when this gateway stops");
        }
        let serve = async {
            let connecting = Client::connect_resolved(store, false);
            let client = context.connect_with(connecting, &mut signals).await?;
            let status = gateway.status();
            let serving = serve_until_signalled(gateway, &client, &mut signals);
            match monitoring {
                Some(monitoring) => monitoring.during(serving, status, client.clone()).await,
                None => serving.await,
            }
        };
        ok_if_signalled(serve.await)
    }

    fn gateway_config(&self) -> CliResult<GatewayConfig> {
        let durations = [
            (self.min_session_timeout, GatewayConfig::min_session_timeout as fn(_, _) -> _),
            (self.max_session_timeout, GatewayConfig::max_session_timeout),
            (self.sweep_interval, GatewayConfig::sweep_interval),
        ];
        let numbers = [
            (self.checkpoint_after_bytes, GatewayConfig::checkpoint_after_bytes as fn(_, _) -> _),
            (self.max_connections, GatewayConfig::max_connections),
            (self.max_connections_per_address, GatewayConfig::max_connections_per_address),
            (self.max_unanswered_requests, GatewayConfig::max_unanswered_requests),
            (self.max_watches, GatewayConfig::max_watches),
            (self.max_unsent_bytes, GatewayConfig::max_unsent_bytes),
        ];
        let mut config = GatewayConfig::new();
        if self.restored {
            config = config.restored();
        }
        config = self.listen.into_iter().fold(config, GatewayConfig::listen);
        for (duration, set) in durations {
            config = duration.into_iter().fold(config, set);
        }
        for (number, set) in numbers {
            config = number.into_iter().map(NonZeroUsize::get).fold(config, set);
        }
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            config = config.tls(certificate, key);
        }
        config = self.tls_client_ca.iter().fold(config, GatewayConfig::tls_client_ca);
        if let Some(path) = &self.accounts_file {
            config = accounts::read(path)?.into_iter().fold(config, GatewayConfig::account);
        }
        if let Some(path) = &self.super_account_file {
            config = config.super_account(accounts::read_one(path)?);
        }
        Ok(config)
    }
}

/// After one signal the gateway resigns and ends. A second one does not wait for that.
async fn serve_until_signalled(
    gateway: Gateway,
    client: &Client,
    signals: &mut Signals,
) -> CliResult {
    let (stop, stopped) = oneshot::channel::<()>();
    let second_signal = async {
        signals.next().await;
        drop(stop);
        signals.next().await;
    };
    tokio::select! {
        result = gateway.run(client, async { drop(stopped.await) }) => Ok(result?),
        () = second_signal => Ok(()),
    }
}

/// Each connection is an open file, and the usual soft limit is only 1,024.
fn raise_open_files_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if let Some(limit) = if raised.is_ok() { maximum } else { current } {
        tracing::info!("the system allows {limit} open files, and each connection takes one");
    }
}
