//! `rollkeep clients`: lists the connected clients.

use rollkeep::{ClientInfo, SessionId};
use serde::Serialize;

use crate::{context::Context, error::Outcome};

#[derive(Serialize)]
struct Connected {
    session: SessionId,
    timeout_ms: u128,
    name: String,
}

impl From<ClientInfo> for Connected {
    fn from(client: ClientInfo) -> Self {
        Self { session: client.session, timeout_ms: client.timeout.as_millis(), name: client.name }
    }
}

impl Connected {
    fn cells(&self) -> [String; 3] {
        [self.session.to_string(), format!("{}ms", self.timeout_ms), self.name.clone()]
    }
}

/// Lists the clients other than this command's own.
pub async fn run(context: &mut Context) -> Outcome {
    context
        .with_client(async |client, output| {
            let mut clients = client.clients().await?;
            clients.retain(|other| other.session != client.session().id);
            let rows: Vec<Connected> = clients.into_iter().map(Connected::from).collect();
            output.table(&rows, ["SESSION", "TIMEOUT", "NAME"], Connected::cells).await
        })
        .await
}
