//! `rollkeep raise-revision`: raises versions and fencing tokens after a restore.

use clap::Args;
use serde_json::json;

use crate::{context::Context, error::CliResult};

#[derive(Args)]
pub struct RaiseRevision {
    /// The highest version or fencing token that a client may have received before the restore
    #[arg(value_name = "N")]
    revision: u64,
}

impl RaiseRevision {
    pub async fn run(self, context: &mut Context) -> CliResult {
        context
            .with_client(async |client, output| {
                client.raise_revision(self.revision).await?;
                output.json_if_requested(&json!({ "above": self.revision })).await
            })
            .await
    }
}
