//! `rollkeep export`: prints the persistent entries as JSON Lines.

use clap::Args;
use futures::TryStreamExt;
use rollkeep::Key;

use crate::{
    context::Context,
    error::{CliResult, print_message},
    output::progress_bar,
};

/// The first and the last line of an export hold no entry.
const LINES_WITHOUT_ENTRIES: u64 = 2;

#[derive(Args)]
pub struct Export {
    /// Export only this key and the keys below it
    #[arg(default_value = "/")]
    key: String,
}

impl Export {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        context
            .with_reader(async |client, output| {
                let bar = progress_bar("{spinner} {human_pos} lines");
                let mut lines = client.export(&key);
                while let Some(line) = lines.try_next().await? {
                    output.bytes(&line).await?;
                    output.bytes(b"\n").await?;
                    bar.inc(1);
                }
                let is_empty = bar.position() == LINES_WITHOUT_ENTRIES;
                drop(bar);
                if is_empty {
                    print_message(format_args!(
                        "warning: there is no persistent entry at or below {key}"
                    ));
                }
                Ok(())
            })
            .await
    }
}
