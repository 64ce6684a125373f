//! `rollkeep backends`: lists the linked back ends and their capabilities.

use std::time::Duration;

use rollkeep::api::{Plugin, linked_plugins};
use serde::Serialize;

use crate::{context::Context, durations, error::CliResult, output::as_milliseconds};

/// The client refuses a shorter session timeout on every store.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);
const HEADER: [&str; 10] = [
    "TYPE",
    "ALIASES",
    "URL SCHEMES",
    "EVENTS",
    "SHORTEST TIMEOUT",
    "EXPIRY SLACK",
    "TTL",
    "TTL SLACK",
    "HISTORY",
    "ENDS SESSIONS",
];

#[derive(Serialize)]
struct Backend {
    #[serde(rename = "type")]
    name: &'static str,
    aliases: &'static [&'static str],
    schemes: &'static [&'static str],
    merges_changes: bool,
    shortest_timeout_ms: u128,
    expiry_slack_ms: u128,
    has_ttl: bool,
    #[serde(rename = "ttl_slack_ms", serialize_with = "as_milliseconds")]
    ttl_slack: Option<Duration>,
    has_history: bool,
    ends_other_sessions: bool,
}

impl Backend {
    fn new(plugin: &dyn Plugin) -> Self {
        let capabilities = plugin.capabilities();
        Self {
            name: plugin.name(),
            aliases: plugin.aliases(),
            schemes: plugin.schemes(),
            merges_changes: capabilities.merges_changes,
            shortest_timeout_ms: capabilities.shortest_timeout.max(SHORTEST_TIMEOUT).as_millis(),
            expiry_slack_ms: capabilities.expiry_slack.as_millis(),
            has_ttl: capabilities.has_ttl,
            ttl_slack: capabilities.has_ttl.then_some(capabilities.ttl_slack),
            has_history: capabilities.has_history,
            ends_other_sessions: capabilities.ends_other_sessions,
        }
    }

    fn cells(&self) -> [String; 10] {
        let list = |words: &[&str]| if words.is_empty() { "-".to_owned() } else { words.join(",") };
        let yes_or_no = |has: bool| (if has { "yes" } else { "no" }).to_owned();
        [
            self.name.to_owned(),
            list(self.aliases),
            list(self.schemes),
            (if self.merges_changes { "may merge" } else { "every change" }).to_owned(),
            // Scripts read these two columns, so they keep their unit.
            format!("{}ms", self.shortest_timeout_ms),
            format!("{}ms", self.expiry_slack_ms),
            yes_or_no(self.has_ttl),
            self.ttl_slack.map_or_else(|| "-".to_owned(), durations::human),
            yes_or_no(self.has_history),
            yes_or_no(self.ends_other_sessions),
        ]
    }
}

pub async fn run(context: &mut Context) -> CliResult {
    let backends: Vec<Backend> = linked_plugins().into_iter().map(Backend::new).collect();
    context.output.table(&backends, HEADER, Backend::cells).await
}
