//! `clients` and `raise-revision`.

use rollkeep::{ClientInfo, SessionId};
use serde::Serialize;
use serde_json::json;

use crate::{context::Context, failure::Outcome};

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
pub async fn clients(context: &mut Context) -> Outcome {
    context
        .with_client(async |client, output| {
            let mut clients = client.clients().await?;
            clients.retain(|other| other.session != client.session().id);
            let rows: Vec<Connected> = clients.into_iter().map(Connected::from).collect();
            output.table(&rows, ["SESSION", "TIMEOUT", "NAME"], Connected::cells).await
        })
        .await
}

pub async fn raise_revision(context: &mut Context, revision: u64) -> Outcome {
    context
        .with_client(async |client, output| {
            client.raise_revision(revision).await?;
            output.receipt(&json!({ "above": revision })).await
        })
        .await
}
