//! `rollkeep locks`: lists the holders and waiters of locks.

use clap::Args;
use futures::TryStreamExt;
use rollkeep::Key;

use crate::{
    context::Context,
    error::CliResult,
    lock_table::{Row, add_holding_times, rows},
};

#[derive(Args)]
pub struct Locks {
    /// List only the locks at and below this key
    #[arg(default_value = "/")]
    key: String,
}

impl Locks {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        context
            .with_reader(async |client, output| {
                let parent = async |entry: rollkeep::Entry| {
                    Ok(entry.key.parent().filter(|_| entry.is_ephemeral() && !entry.has_ttl()))
                };
                let parents = client.scan(&key).try_filter_map(parent).try_collect().await?;
                let mut rows = rows(client, parents).await?;
                add_holding_times(client, &mut rows).await;
                output.table(&rows, Row::HEADER, Row::cells).await
            })
            .await
    }
}
