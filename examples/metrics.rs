//! Serves a client's metrics to Prometheus, and its health to a readiness probe.
//!
//! ```sh
//! cargo run --example metrics -- sqlite:registry.db 127.0.0.1:9464
//! curl 127.0.0.1:9464/metrics
//! curl -i 127.0.0.1:9464/ready
//! ```

use std::time::Duration;

use anyhow::Result;
use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use rollkeep::Client;
use tokio::net::TcpListener;

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().unwrap_or_else(|| "memory:".to_owned());
    let listener =
        TcpListener::bind(arguments.next().as_deref().unwrap_or("127.0.0.1:9464")).await?;

    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let client = Client::connect(url).await?;
    let me = client.register(format!("/examples/metrics/{}", client.name()), "").await?;

    let (page, probed) = (prometheus.clone(), client.clone());
    let ready = async move || {
        let health = probed.health();
        let status =
            if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, format!("{}\n", health.state))
    };
    let routes = Router::new()
        .route("/metrics", get(async move || page.render()))
        .route("/ready", get(ready));
    println!("serving http://{}/metrics and /ready", listener.local_addr()?);

    let work = async {
        loop {
            // The result is ignored, because the metrics count a failed update.
            let _ = me.update("alive").await;
            prometheus.run_upkeep();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        served = axum::serve(listener, routes) => served?,
        stopped = tokio::signal::ctrl_c() => stopped?,
        () = work => {}
    }
    Ok(client.close().await?)
}
