//! `rollkeep watch`: prints a line for each change at or below a key.

use clap::Args;
use futures::StreamExt;
use rollkeep::{Event, Key, Scope};
use serde::Serialize;

use crate::{
    context::Context,
    error::{CliError, CliResult, ok_if_signalled},
    escape::{escape_controls, escape_value},
    output::{JsonEntry, Output, pipe_closed},
};

#[derive(Args)]
pub struct Watch {
    /// A path such as /nodes
    key: String,
    /// Start each line with the time that the event arrived, in UTC
    #[arg(long)]
    timestamps: bool,
}

#[derive(Serialize)]
struct JsonEvent<'e> {
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    event: &'static str,
    #[serde(flatten)]
    entry: Option<JsonEntry<'e>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    resync: bool,
}

impl Watch {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        let print_events = context.with_client(async |client, output| {
            let events = client.subscribe(&key, Scope::Tree).await?.take_until(pipe_closed());
            let mut events = std::pin::pin!(events);
            while let Some(event) = events.next().await {
                self.print(&event?, output).await?;
                output.flush().await?;
            }
            Err(CliError::PipeClosed)
        });
        ok_if_signalled(print_events.await)
    }

    async fn print(&self, event: &Event, output: &mut Output) -> CliResult {
        let time = self.timestamps.then(|| format!("{:.3}", jiff::Timestamp::now()));
        let name = match event {
            Event::Added { .. } => "added",
            Event::Updated { .. } => "updated",
            Event::Removed { .. } => "removed",
            Event::Synced => "synced",
            _ => return Ok(()),
        };
        if output.is_json {
            let (entry, resync) = (event.entry().map(JsonEntry::from), event.is_resync());
            return output.json(&JsonEvent { time, event: name, entry, resync }).await;
        }
        let mut words: Vec<String> = time.into_iter().chain([name.to_owned()]).collect();
        if let Some(entry) = event.entry() {
            words.extend([escape_controls(entry.key.as_str()), escape_value(&entry.value)]);
        }
        output.line(words.join(" ")).await
    }
}
