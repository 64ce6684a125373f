//! `rollkeep unlock`: takes a lock from its holders.

use clap::Args;
use rollkeep::{Contender, FencingToken, Key, TicketKind};

use crate::{
    context::Context,
    error::{CliError, CliResult},
    lock_table::{Row, describe},
};

#[derive(Args)]
pub struct Unlock {
    /// The lock's key
    key: String,
    /// Required. It confirms that the holder loses the lock, even though it may still be working
    #[arg(long, required = true)]
    force: bool,
    /// Remove only the holder with this token, which `locks` shows. This is safe to repeat
    #[arg(long, value_name = "N")]
    token: Option<FencingToken>,
}

impl Unlock {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                let queue = client.lock(&key).queue().await?;
                let holders = match self.token {
                    Some(token) => vec![holder_with_token(&key, queue, token)?],
                    None => oldest_holder_or_readers(queue),
                };
                if holders.is_empty() {
                    return Err(CliError::answer_is_no(format_args!("nobody holds {key}")));
                }
                let holders = holders.into_iter().map(|holder| (key.clone(), holder));
                let rows = describe(client, holders.collect()).await?;
                // No two tickets have the same key, so this cannot remove a successor.
                for row in &rows {
                    client.delete(row.ticket()).await?;
                }
                let rows: Vec<Row> = rows.into_iter().map(Row::deposed).collect();
                output.table(&rows, Row::HEADER, Row::cells).await
            })
            .await
    }
}

/// A semaphore has several holders too, but removing one is enough to free a permit.
fn oldest_holder_or_readers(mut queue: Vec<Contender>) -> Vec<Contender> {
    let readers = queue.iter().take_while(|it| it.kind == TicketKind::Shared).count();
    queue.truncate(readers.max(1));
    queue
}

fn holder_with_token(
    lock: &Key,
    queue: Vec<Contender>,
    token: FencingToken,
) -> CliResult<Contender> {
    let Some(contender) = queue.into_iter().find(|it| it.token == token) else {
        return Err(CliError::answer_is_no(format_args!(
            "nobody holds {lock} with the token {token}, so nothing was removed"
        )));
    };
    if !contender.holds {
        return Err(CliError::answer_is_no(format_args!(
            "the token {token} belongs to a waiter for {lock}, so nothing was removed"
        )));
    }
    Ok(contender)
}
