//! `watch`.

use clap::Args;
use futures::StreamExt;
use rollkeep::{Event, Key, Scope};
use serde::Serialize;

use crate::{
    context::Context,
    error::{Failure, Outcome, done_if_stopped},
    escape::{escaped, harmless},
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
    pub async fn run(self, context: &mut Context) -> Outcome {
        let key = Key::parse(&self.key)?;
        let follow = context.with_client(async |client, output| {
            let events = client.subscribe(&key, Scope::Tree).await?.take_until(pipe_closed());
            let mut events = std::pin::pin!(events);
            while let Some(event) = events.next().await {
                self.print(&event?, output).await?;
                output.flush().await?;
            }
            Err(Failure::PipeClosed)
        });
        done_if_stopped(follow.await)
    }

    async fn print(&self, event: &Event, output: &mut Output) -> Outcome {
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
            words.extend([harmless(entry.key.as_str()), escaped(&entry.value)]);
        }
        output.line(words.join(" ")).await
    }
}
