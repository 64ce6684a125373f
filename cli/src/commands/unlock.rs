//! `rollkeep unlock`: takes a lock from its holders.

use clap::Args;
use rollkeep::{Contender, FencingToken, Key, api::Ticket};

use crate::{
    context::Context,
    error::{CliError, CliResult},
    lock_table::{Row, describe},
};

#[derive(Args)]
pub struct Unlock {
    /// The lock's key
    key: String,
    /// Required: the holder loses the lock, and may still be at work for a moment
    #[arg(long, required = true)]
    force: bool,
    /// Only the holder with this token, which `locks` shows; this makes it safe to repeat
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
                    None => queue.into_iter().filter(|contender| contender.holds).collect(),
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

fn holder_with_token(
    lock: &Key,
    queue: Vec<Contender>,
    token: FencingToken,
) -> CliResult<Contender> {
    let Some((ahead, contender)) = (0..).zip(queue).find(|(_, it)| it.token == token) else {
        return Err(CliError::answer_is_no(format_args!(
            "nobody holds {lock} with the token {token}, so nothing was removed"
        )));
    };
    // Of a semaphore's holders, `holds` marks only the oldest.
    let has_permit =
        Ticket::permits_in_name(contender.ticket.name()).is_some_and(|it| ahead < it.get());
    if !contender.holds && !has_permit {
        return Err(CliError::answer_is_no(format_args!(
            "the token {token} belongs to a waiter for {lock}, so nothing was removed"
        )));
    }
    Ok(contender)
}
