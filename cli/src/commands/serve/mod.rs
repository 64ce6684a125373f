//! `rollkeep serve`: runs a gateway, which speaks ZooKeeper's protocol and keeps its data in the
//! store.

mod accounts;
mod monitoring;

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::Args;
use futures::future::OptionFuture;
use rollkeep::Client;
use rollkeep_gateway::{Gateway, STORE_HEARTBEAT_INTERVAL, STORE_SESSION_TIMEOUT, Settings};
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
const BOUNDS: &str = "Bounds";

#[derive(Args)]
#[command(after_help = "Gateways on one store and namespace are one service: one serves, and the \
                        others stand by. Give them all the same options.")]
pub struct Serve {
    /// The IP address and port for ZooKeeper's clients [default: 127.0.0.1:2181]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The IP address and port for /metrics, /ready and /health over HTTP
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// The shortest session timeout that a client gets [default: 4s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    min_session_timeout: Option<Duration>,
    /// The longest session timeout that a client gets [default: 40s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_session_timeout: Option<Duration>,
    /// How often empty containers and expired TTL nodes are deleted [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    sweep_interval: Option<Duration>,
    /// How much journal is written between two checkpoints [default: 2097152]
    #[arg(long, value_name = "BYTES")]
    checkpoint_after: Option<NonZeroUsize>,
    /// The store was restored from a backup: end every session, and raise the zxid
    #[arg(long)]
    restored: bool,

    /// A PEM certificate chain; the port then speaks TLS only
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = SECURITY)]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = SECURITY)]
    tls_key: Option<PathBuf>,
    /// Require client certificates from the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = SECURITY)]
    tls_client_ca: Option<PathBuf>,
    /// Admit only these digest accounts, one user:base64(sha1(user:password)) on each line
    #[arg(long, value_name = "FILE", help_heading = SECURITY)]
    accounts_file: Option<PathBuf>,
    /// One account in the same form, which passes every ACL
    #[arg(long, value_name = "FILE", help_heading = SECURITY)]
    super_account_file: Option<PathBuf>,

    /// Connections in all [default: 20000]
    #[arg(long, value_name = "N", help_heading = BOUNDS)]
    max_connections: Option<NonZeroUsize>,
    /// Connections from one IP address [default: 1000]
    #[arg(long, value_name = "N", help_heading = BOUNDS)]
    max_connections_per_address: Option<NonZeroUsize>,
    /// One connection's requests that wait for an answer [default: 1000]
    #[arg(long, value_name = "N", help_heading = BOUNDS)]
    max_unanswered_requests: Option<NonZeroUsize>,
    /// One connection's watches [default: 500000]
    #[arg(long, value_name = "N", help_heading = BOUNDS)]
    max_watches: Option<NonZeroUsize>,
    /// One connection's replies and events that it has not read [default: 67108864]
    #[arg(long, value_name = "BYTES", help_heading = BOUNDS)]
    max_unsent_bytes: Option<NonZeroUsize>,
}

impl Serve {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let config =
            context.config()?.default_session(STORE_SESSION_TIMEOUT, STORE_HEARTBEAT_INTERVAL);
        let is_in_memory = config.resolve()?.plugin().name() == "memory";
        let settings = self.settings()?;
        let mut signals = Signals::catch()?;
        // Metrics that are made before the recorder is installed would never be reported.
        let monitoring = OptionFuture::from(self.metrics_listen.map(Monitoring::bind));
        let monitoring = monitoring.await.transpose()?;
        let gateway = Gateway::bind(settings).await?;
        tracing::info!("listening on {}", gateway.local_addr());
        raise_open_files_limit();
        if is_in_memory {
            tracing::warn!("the store is in memory, so all nodes are lost when this gateway stops");
        }
        let serve = async {
            let client = context.connect_to(config, &mut signals).await?;
            let status = gateway.status();
            let serving = serve_until_signalled(gateway, &client, &mut signals);
            match monitoring {
                Some(monitoring) => monitoring.during(serving, status, client.clone()).await,
                None => serving.await,
            }
        };
        ok_if_signalled(serve.await)
    }

    fn settings(&self) -> CliResult<Settings> {
        let durations = [
            (self.min_session_timeout, Settings::min_session_timeout as fn(_, _) -> _),
            (self.max_session_timeout, Settings::max_session_timeout),
            (self.sweep_interval, Settings::sweep_interval),
        ];
        let numbers = [
            (self.checkpoint_after, Settings::checkpoint_after as fn(_, _) -> _),
            (self.max_connections, Settings::max_connections),
            (self.max_connections_per_address, Settings::max_connections_per_address),
            (self.max_unanswered_requests, Settings::max_unanswered_requests),
            (self.max_watches, Settings::max_watches),
            (self.max_unsent_bytes, Settings::max_unsent_bytes),
        ];
        let mut settings = Settings::new().restored(self.restored);
        settings = self.listen.into_iter().fold(settings, Settings::listen);
        for (duration, set) in durations {
            settings = duration.into_iter().fold(settings, set);
        }
        for (number, set) in numbers {
            settings = number.into_iter().map(NonZeroUsize::get).fold(settings, set);
        }
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            settings = settings.tls(certificate, key);
        }
        settings = self.tls_client_ca.iter().fold(settings, Settings::tls_client_ca);
        if let Some(path) = &self.accounts_file {
            settings = accounts::read(path)?.into_iter().fold(settings, Settings::account);
        }
        if let Some(path) = &self.super_account_file {
            settings = settings.super_account(accounts::read_one(path)?);
        }
        Ok(settings)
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
