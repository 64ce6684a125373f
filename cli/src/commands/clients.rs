//! `rollkeep clients`: lists the connected clients.

use rollkeep::{ClientInfo, SessionId};
use serde::Serialize;

use crate::{context::Context, error::CliResult};

#[derive(Serialize)]
struct Row {
    session: SessionId,
    timeout_ms: u128,
    name: String,
}

impl From<ClientInfo> for Row {
    fn from(client: ClientInfo) -> Self {
        Self { session: client.session, timeout_ms: client.timeout.as_millis(), name: client.name }
    }
}

impl Row {
    fn cells(&self) -> [String; 3] {
        [self.session.to_string(), format!("{}ms", self.timeout_ms), self.name.clone()]
    }
}

/// Lists the clients other than this command's own.
pub async fn run(context: &mut Context) -> CliResult {
    context
        .with_client(async |client, output| {
            let mut clients = client.clients().await?;
            clients.retain(|other| other.session != client.session().id);
            let rows: Vec<Row> = clients.into_iter().map(Row::from).collect();
            output.table(&rows, ["SESSION", "TIMEOUT", "NAME"], Row::cells).await
        })
        .await
}
