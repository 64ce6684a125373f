//! Answers ZooKeeper's four-letter commands, in the form that health checks and clients parse.

use std::time::Duration;

use crate::{config::GatewayConfig, service::Statistics};

/// Clients read the leading numbers to learn which requests they may send.
const VERSION: &str = concat!("3.9.3-rollkeep-", env!("CARGO_PKG_VERSION"));
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

/// Returns `None` if the bytes are not a word. No frame's length looks like one, because it would be
/// far past the limit. `statistics` returns `None` on a standby.
pub(super) fn answer(
    bytes: &[u8; 4],
    config: &GatewayConfig,
    statistics: impl FnOnce() -> Option<Statistics>,
) -> Option<String> {
    let word = str::from_utf8(bytes).ok().filter(|_| bytes.iter().all(u8::is_ascii_lowercase))?;
    Some(match (word, statistics()) {
        ("ruok", _) => "imok".to_owned(),
        ("envi", _) => format!("Environment:\nzookeeper.version={VERSION}\n"),
        ("isro", Some(_)) => "rw".to_owned(),
        ("isro", None) => "null".to_owned(),
        ("srvr", Some(now)) => srvr(&now),
        ("mntr", Some(now)) => mntr(&now),
        ("conf", Some(_)) => conf(config),
        ("srvr" | "mntr" | "conf", None) => NOT_SERVING.to_owned(),
        _ => format!("{word} is not executed because it is not in the whitelist.\n"),
    })
}

fn srvr(now: &Statistics) -> String {
    let (min, average, max) = latency(now);
    format!(
        "Zookeeper version: {VERSION}\n\
         Latency min/avg/max: {min}/{average:.4}/{max}\n\
         Received: {}\nSent: {}\nConnections: {}\nOutstanding: {}\nZxid: {}\n\
         Mode: standalone\nNode count: {}\n",
        now.traffic.received,
        now.traffic.replies + now.traffic.events,
        now.connections,
        now.unanswered,
        now.zxid,
        now.nodes,
    )
}

fn mntr(now: &Statistics) -> String {
    let (min, average, max) = latency(now);
    let lines: [(&str, &dyn std::fmt::Display); 14] = [
        ("version", &VERSION),
        ("server_state", &"standalone"),
        ("min_latency", &min),
        ("avg_latency", &format!("{average:.4}")),
        ("max_latency", &max),
        ("packets_received", &now.traffic.received),
        ("packets_sent", &(now.traffic.replies + now.traffic.events)),
        ("num_alive_connections", &now.connections),
        ("outstanding_requests", &now.unanswered),
        ("znode_count", &now.nodes),
        ("watch_count", &now.watches),
        ("ephemerals_count", &now.ephemerals),
        ("approximate_data_size", &now.bytes),
        ("global_sessions", &now.sessions),
    ];
    lines.map(|(name, value)| format!("zk_{name}\t{value}\n")).concat()
}

fn conf(config: &GatewayConfig) -> String {
    let port = if config.tls.is_some() { "secureClientPort" } else { "clientPort" };
    format!(
        "{port}={}\nmaxClientCnxns={}\nminSessionTimeout={}\nmaxSessionTimeout={}\n",
        config.listen.port(),
        config.max_connections_per_address,
        config.min_session_timeout.as_millis(),
        config.max_session_timeout.as_millis(),
    )
}

/// The least, average and greatest time to a reply, in milliseconds.
fn latency(now: &Statistics) -> (u128, f64, u128) {
    let traffic = &now.traffic;
    let average = traffic.total_wait.as_secs_f64() * 1000.0 / traffic.replies.max(1) as f64;
    (traffic.min_wait.unwrap_or(Duration::ZERO).as_millis(), average, traffic.max_wait.as_millis())
}
