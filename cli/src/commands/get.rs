//! `rollkeep get`: prints a key's value.

use std::io::{self, IsTerminal};

use clap::Args;
use rollkeep::Key;

use crate::{
    context::Context,
    error::{CliError, CliResult},
    output::JsonEntry,
};

#[derive(Args)]
pub struct Get {
    /// The key, such as /config/limit
    key: String,
}

impl Get {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        context
            .with_reader(async |client, output| {
                let absent = || CliError::answer_is_no(format!("{key} does not exist"));
                let entry = client.get(&key).await?.ok_or_else(absent)?;
                if output.is_json {
                    // If the key has expired since it was read, no time is left.
                    let time_left = match entry.has_ttl() {
                        true => Some(client.time_to_live(&key).await?.unwrap_or_default()),
                        false => None,
                    };
                    return output.json(&JsonEntry::new(&entry, time_left)).await;
                }
                output.bytes(&entry.value).await?;
                if io::stdout().is_terminal() {
                    output.line("").await?;
                }
                Ok(())
            })
            .await
    }
}
