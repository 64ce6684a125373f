//! `rollkeep watch`: prints a line for each change at or below a key.

use std::{pin::pin, time::Duration};

use clap::Args;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use rollkeep::{Client, Event, Key, PastChange, Scope, SessionId, Since, Version, api::JsonValue};
use serde::Serialize;

use crate::{
    arguments::parse_duration,
    context::Context,
    error::{CliError, CliResult, ok_if_signalled, print_message},
    escape::{escape_controls, escape_value},
    output::{JsonEntry, JsonTtl, Output, pipe_closed},
};

#[derive(Args)]
pub struct Watch {
    /// The key, such as /nodes
    key: String,
    /// Start each line with the time at which the change was received, in UTC
    #[arg(long)]
    timestamps: bool,
    /// First print the changes of the last DURATION, such as 10m. Works only on SQL stores
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// First print the changes that have this version or a later one. Works only on SQL and etcd
    #[arg(long, value_name = "N", conflicts_with = "since")]
    since_version: Option<Version>,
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

#[derive(Serialize)]
struct JsonPastChange<'c> {
    time: Option<String>,
    event: &'static str,
    key: &'c Key,
    #[serde(flatten)]
    value: Option<JsonValue<'c>>,
    version: Version,
    owner: Option<SessionId>,
    #[serde(flatten)]
    ttl: Option<JsonTtl>,
    past: bool,
}

impl Watch {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        let since = self.since.map(Since::Ago).or(self.since_version.map(Since::Version));
        let print_events = context.with_reader(async |client, output| {
            // The subscription starts before the history is read, so no change falls between them.
            let events = client.subscribe(&key, Scope::Tree).await?.take_until(pipe_closed());
            if let Some(since) = since {
                print_history(client, &key, since, output).await?;
            }
            let mut events = pin!(events);
            while let Some(event) = events.next().await {
                self.print(&event?, output).await?;
                output.flush().await?;
            }
            Err(CliError::PipeClosed)
        });
        ok_if_signalled(print_events.await)
    }

    async fn print(&self, event: &Event, output: &mut Output) -> CliResult {
        let time = self.timestamps.then(|| format_time(Timestamp::now()));
        let name = match event {
            Event::Added { .. } => "added",
            Event::Updated { .. } => "updated",
            Event::Removed { .. } => "removed",
            Event::Synced => "synced",
            _ => return Ok(()),
        };
        if output.is_json {
            let (entry, resync) =
                (event.entry().map(|entry| JsonEntry::new(entry, None)), event.is_resync());
            return output.json(&JsonEvent { time, event: name, entry, resync }).await;
        }
        let mut words: Vec<String> = time.into_iter().chain([name.to_owned()]).collect();
        if let Some(entry) = event.entry() {
            words.extend([escape_controls(entry.key.as_str()), escape_value(&entry.value)]);
        }
        output.line(words.join(" ")).await
    }
}

async fn print_history(client: &Client, key: &Key, since: Since, output: &mut Output) -> CliResult {
    let mut pages = pin!(client.history(key, Scope::Tree, since));
    while let Some(page) = pages.try_next().await? {
        if page.follows_gap {
            print_message(
                "warning: the store's history no longer reaches back that far, \
                 so some past changes may be missing",
            );
        }
        for change in &page.changes {
            print_past_change(change, output).await?;
        }
        output.flush().await?;
    }
    Ok(())
}

async fn print_past_change(change: &PastChange, output: &mut Output) -> CliResult {
    let &PastChange { ref key, ref value, version, is_creation, owner, time, .. } = change;
    let time = time.and_then(|time| Timestamp::try_from(time).ok()).map(format_time);
    let event = match (value, is_creation) {
        (None, _) => "removed",
        (Some(_), true) => "added",
        (Some(_), false) => "updated",
    };
    if output.is_json {
        let (value, ttl) = (value.as_deref().map(JsonValue::new), JsonTtl::new(owner, None));
        let change = JsonPastChange { time, event, key, value, version, owner, ttl, past: true };
        return output.json(&change).await;
    }
    let (time, key) = (time.as_deref().unwrap_or("-"), escape_controls(key.as_str()));
    let value = value.as_ref().map(|it| format!(" {}", escape_value(it))).unwrap_or_default();
    output.line(format!("past {time} {version} {event} {key}{value}")).await
}

fn format_time(time: Timestamp) -> String {
    format!("{time:.3}")
}
