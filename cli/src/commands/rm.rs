//! `rollkeep rm`: deletes a key or a tree.

use clap::Args;
use rollkeep::{ErrorKind, Key};
use serde_json::json;

use crate::{
    context::Context,
    error::{CliError, CliResult},
};

#[derive(Args)]
pub struct Rm {
    /// The key, such as /config/limit
    key: String,
    /// Also delete all keys below it
    #[arg(short, long)]
    recursive: bool,
}

impl Rm {
    pub async fn run(self, context: &mut Context) -> CliResult {
        // An unset shell variable must not be taken for the root.
        if self.key.is_empty() {
            return Err(CliError::usage("the key is empty: write / for the root"));
        }
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                if self.recursive {
                    let deleted = client.delete_tree(&key).await?;
                    return output
                        .json_if_requested(&json!({ "key": key, "deleted": deleted }))
                        .await;
                }
                match client.delete(&key).await {
                    Ok(()) => output.json_if_requested(&json!({ "key": key })).await,
                    Err(error) if error.kind() == ErrorKind::TreeRule => {
                        Err(CliError::usage(format!("{error} (to delete a whole tree, use rm -r)")))
                    }
                    Err(error) => Err(error.into()),
                }
            })
            .await
    }
}
