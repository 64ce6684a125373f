//! `rollkeep group ls`: lists a group's members.

use clap::Args;
use rollkeep::Key;

use super::listing::Listing;
use crate::{context::Context, error::CliResult};

#[derive(Args)]
pub struct Ls {
    /// The group's key, such as /web
    group: String,
}

impl Ls {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.group)?;
        context
            .with_reader(async |client, output| {
                let view = client.group(&key)?.view().await?;
                Listing::of(&view)?.print(output).await
            })
            .await
    }
}
