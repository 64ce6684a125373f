//! `rollkeep unlock`: takes a lock from its holders.

use clap::Args;
use rollkeep::Key;

use crate::{
    context::Context,
    error::{CliError, CliResult},
    lock_table::Row,
};

#[derive(Args)]
pub struct Unlock {
    /// The lock's key
    key: String,
    /// Required: the holder loses the lock, and may still be at work for a moment
    #[arg(long, required = true)]
    force: bool,
}

impl Unlock {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                let mut holders = client.lock(&key).queue().await?;
                holders.retain(|contender| contender.holds);
                if holders.is_empty() {
                    return Err(CliError::answer_is_no(format_args!("nobody holds {key}")));
                }
                for holder in &holders {
                    client.delete(&holder.ticket).await?;
                }
                let deposed = |holder| Row::deposed(&key, holder);
                let rows: Vec<_> = holders.into_iter().map(deposed).collect();
                output.table(&rows, Row::HEADER, Row::cells).await
            })
            .await
    }
}
