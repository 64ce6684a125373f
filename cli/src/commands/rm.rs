//! `rollkeep rm`: deletes a key or a tree.

use clap::Args;
use rollkeep::{ErrorKind, Key};
use serde_json::json;

use crate::{
    context::Context,
    error::{Failure, Outcome},
};

#[derive(Args)]
pub struct Rm {
    /// A path such as /config/limit
    key: String,
    /// Delete all below it too
    #[arg(short, long)]
    recursive: bool,
}

impl Rm {
    pub async fn run(self, context: &mut Context) -> Outcome {
        // An unset shell variable must not stand for the root.
        if self.key.is_empty() {
            return Err(Failure::usage("the key is empty: write / for the root"));
        }
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                if self.recursive {
                    let deleted = client.delete_tree(&key).await?;
                    return output.receipt(&json!({ "key": key, "deleted": deleted })).await;
                }
                match client.delete(&key).await {
                    Ok(()) => output.receipt(&json!({ "key": key })).await,
                    Err(error) if error.kind() == ErrorKind::TreeRule => {
                        Err(Failure::usage(format!("{error} (rm -r)")))
                    }
                    Err(error) => Err(error.into()),
                }
            })
            .await
    }
}
