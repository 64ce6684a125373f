//! The HTTP port for Prometheus and for probes.

use std::{net::SocketAddr, time::Duration};

use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use rollkeep::Client;
use rollkeep_gateway::Status;
use tokio::net::TcpListener;

use crate::error::{CliError, CliResult};

/// The recorder keeps every sample of a histogram until its upkeep runs.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

pub struct Monitoring {
    listener: TcpListener,
    prometheus: PrometheusHandle,
}

impl Monitoring {
    /// Opens the port, and starts to record the metrics of the whole process.
    pub async fn bind(address: SocketAddr) -> CliResult<Self> {
        let unusable =
            |cause| CliError::usage(format_args!("cannot serve metrics on {address}: {cause}"));
        let listener = TcpListener::bind(address).await.map_err(unusable)?;
        let prometheus = PrometheusBuilder::new()
            .install_recorder()
            .map_err(|cause| CliError::failed(format_args!("cannot record metrics: {cause}")))?;
        tracing::info!(
            "metrics are at http://{}/metrics",
            listener.local_addr().map_err(unusable)?
        );
        Ok(Self { listener, prometheus })
    }

    /// Answers requests until `work` ends, and returns its result.
    pub async fn during(
        self,
        work: impl Future<Output = CliResult>,
        status: Status,
        client: Client,
    ) -> CliResult {
        let prometheus = self.prometheus.clone();
        let ready = async move || match status.is_serving() {
            true => (StatusCode::OK, "serving\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not serving\n"),
        };
        let health = async move || {
            let health = client.health();
            let code =
                if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            (code, format!("{}\n", health.state))
        };
        let routes = Router::new()
            .route("/metrics", get(async move || prometheus.render()))
            .route("/ready", get(ready))
            .route("/health", get(health));
        let upkeep = async {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                self.prometheus.run_upkeep();
            }
        };
        tokio::select! {
            result = work => result,
            never = upkeep => never,
            Err(cause) = axum::serve(self.listener, routes) => {
                Err(CliError::failed(format_args!("cannot serve metrics: {cause}")))
            }
        }
    }
}
