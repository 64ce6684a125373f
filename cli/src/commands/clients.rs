//! `rollkeep clients`: lists the connected clients.

use std::time::Duration;

use rollkeep::{ClientInfo, SessionAges, SessionId};
use serde::Serialize;

use crate::{
    client_list::clients_with_ages, context::Context, durations, error::CliResult,
    output::as_milliseconds,
};

const HEADER: [&str; 6] = ["SESSION", "TIMEOUT", "NAME", "CONNECTED", "HEARTBEAT", "DECIMAL"];

#[derive(Serialize)]
struct Row {
    session: SessionId,
    timeout_ms: u128,
    name: String,
    #[serde(rename = "session_age_ms", serialize_with = "as_milliseconds")]
    session_age: Option<Duration>,
    #[serde(rename = "heartbeat_age_ms", serialize_with = "as_milliseconds")]
    heartbeat_age: Option<Duration>,
    /// Text, because many JSON parsers round numbers of this size.
    session_decimal: String,
}

impl Row {
    fn new((client, ages): (ClientInfo, SessionAges)) -> Self {
        Self {
            session: client.session,
            timeout_ms: client.timeout.as_millis(),
            name: client.name,
            session_age: ages.session,
            heartbeat_age: ages.heartbeat,
            session_decimal: client.session.get().to_string(),
        }
    }

    fn cells(&self) -> [String; 6] {
        [
            self.session.to_string(),
            // Scripts read this column, so it keeps its unit.
            format!("{}ms", self.timeout_ms),
            self.name.clone(),
            durations::ago(self.session_age),
            durations::ago(self.heartbeat_age),
            self.session_decimal.clone(),
        ]
    }
}

pub async fn run(context: &mut Context) -> CliResult {
    context
        .with_reader(async |client, output| {
            let clients = clients_with_ages(client).await?;
            let rows: Vec<Row> = clients.into_iter().map(Row::new).collect();
            output.table(&rows, HEADER, Row::cells).await
        })
        .await
}
