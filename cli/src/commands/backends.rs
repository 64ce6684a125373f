//! `rollkeep backends`: lists the linked back ends and their capabilities.

use std::time::Duration;

use rollkeep::api::{Plugin, linked_plugins};
use serde::Serialize;

use crate::{context::Context, error::CliResult};

#[derive(Serialize)]
struct Backend {
    #[serde(rename = "type")]
    name: &'static str,
    aliases: &'static [&'static str],
    schemes: &'static [&'static str],
    merges_changes: bool,
    shortest_timeout_ms: u128,
    expiry_slack_ms: u128,
}

pub async fn run(context: &mut Context) -> CliResult {
    /// The client refuses a shorter session timeout on every store.
    const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);
    let describe = |plugin: &dyn Plugin| Backend {
        name: plugin.name(),
        aliases: plugin.aliases(),
        schemes: plugin.schemes(),
        merges_changes: plugin.capabilities().merges_changes,
        shortest_timeout_ms: plugin
            .capabilities()
            .shortest_timeout
            .max(SHORTEST_TIMEOUT)
            .as_millis(),
        expiry_slack_ms: plugin.capabilities().expiry_slack.as_millis(),
    };
    let list = |words: &[&str]| if words.is_empty() { "-".to_owned() } else { words.join(",") };
    let row = |it: &Backend| {
        [
            it.name.to_owned(),
            list(it.aliases),
            list(it.schemes),
            (if it.merges_changes { "may merge" } else { "every change" }).to_owned(),
            format!("{}ms", it.shortest_timeout_ms),
            format!("{}ms", it.expiry_slack_ms),
        ]
    };
    let backends: Vec<Backend> = linked_plugins().into_iter().map(describe).collect();
    let header = ["TYPE", "ALIASES", "URL SCHEMES", "EVENTS", "SHORTEST TIMEOUT", "EXPIRY SLACK"];
    context.output.table(&backends, header, row).await
}
