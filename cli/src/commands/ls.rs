//! `rollkeep ls`: lists the keys below a key.

use std::{collections::BTreeSet, iter, time::Duration};

use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{Bytes, Client, Entry, Key, SessionId, Version, api::JsonValue};
use serde::Serialize;

use crate::{
    context::Context,
    durations,
    error::CliResult,
    escape::{escape_controls, escape_value},
    output::{JsonTtl, Output, align},
};

const READS_AT_ONCE: usize = 16;
const HEADER: [&str; 4] = ["OWNER", "VERSION", "SIZE", "KEY"];

#[derive(Args)]
pub struct Ls {
    /// The key whose children to list, such as /nodes
    #[arg(default_value = "/")]
    key: String,
    /// List all keys below the key, as full paths
    #[arg(short, long)]
    recursive: bool,
    /// Also print each key's owner, version and size
    #[arg(short, long)]
    long: bool,
    /// List all keys below the key, drawn as a tree
    #[arg(long)]
    tree: bool,
    /// Also print each key's value
    #[arg(long)]
    values: bool,
}

/// A line of the listing. An implicit directory has no version, no size and no value.
#[derive(Serialize)]
struct Row {
    #[serde(skip)]
    label: String,
    key: Key,
    owner: Option<SessionId>,
    version: Option<Version>,
    size: Option<usize>,
    /// It is kept only for `--values`.
    #[serde(skip)]
    value: Option<Bytes>,
    /// For a key with a time to live.
    #[serde(skip)]
    time_left: Option<Duration>,
}

#[derive(Serialize)]
struct JsonRow<'r> {
    #[serde(flatten)]
    row: &'r Row,
    #[serde(flatten)]
    value: Option<JsonValue<'r>>,
    #[serde(flatten)]
    ttl: Option<JsonTtl>,
}

impl Ls {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let under = Key::parse(&self.key)?;
        context
            .with_reader(async |client, output| {
                let mut rows = if self.tree && !output.is_json {
                    draw_tree(&under, self.descendants(client, &under).await?)
                } else if self.recursive || self.tree {
                    self.descendants(client, &under).await?
                } else {
                    self.children(client, &under).await?
                };
                if self.long {
                    add_time_left(client, &mut rows).await?;
                }
                if output.is_json {
                    self.print_json(&rows, output).await
                } else {
                    self.print_text(&rows, output).await
                }
            })
            .await
    }

    async fn children(&self, client: &Client, under: &Key) -> CliResult<Vec<Row>> {
        let row = async |name: String| {
            let key = under.join(&name)?;
            let entry = if self.long || self.values { client.get(&key).await? } else { None };
            Ok(match entry {
                Some(entry) => self.row(name, entry),
                None => Row::bare(name, key),
            })
        };
        let names = stream::iter(client.children(under).await?);
        names.map(row).buffered(READS_AT_ONCE).try_collect().await
    }

    async fn descendants(&self, client: &Client, under: &Key) -> CliResult<Vec<Row>> {
        let row = |entry: Entry| self.row(entry.key.to_string(), entry);
        let mut rows: Vec<Row> = client.scan(under).map_ok(row).try_collect().await?;
        rows.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(rows)
    }

    /// Drops the value unless it will be printed, to save memory.
    fn row(&self, label: String, entry: Entry) -> Row {
        Row {
            owner: entry.owner,
            version: Some(entry.version),
            size: Some(entry.value.len()),
            value: self.values.then_some(entry.value),
            ..Row::bare(label, entry.key)
        }
    }

    async fn print_json(&self, rows: &[Row], output: &mut Output) -> CliResult {
        if self.long || self.values {
            output.json(&rows.iter().map(Row::json).collect::<Vec<_>>()).await
        } else {
            output.json(&rows.iter().map(|row| &row.label).collect::<Vec<_>>()).await
        }
    }

    /// The values are not a column of the table, because one long value would pad every line.
    async fn print_text(&self, rows: &[Row], output: &mut Output) -> CliResult {
        let values = rows.iter().map(|row| row.value.as_deref().map(escape_value));
        if self.long {
            let values = iter::once(self.values.then(|| "VALUE".to_owned())).chain(values);
            for (line, value) in align(HEADER, rows.iter().map(Row::cells)).iter().zip(values) {
                match value {
                    Some(value) => output.line(format!("{line}{value}")).await?,
                    None => output.line(line.trim_end()).await?,
                }
            }
        } else {
            for (row, value) in rows.iter().zip(values) {
                let value = value.map(|value| format!(" {value}")).unwrap_or_default();
                output.line(escape_controls(&row.label) + &value).await?;
            }
        }
        Ok(())
    }
}

impl Row {
    /// A row with nothing but the key.
    fn bare(label: String, key: Key) -> Self {
        Self { label, key, owner: None, version: None, size: None, value: None, time_left: None }
    }

    fn cells(&self) -> [String; 4] {
        fn cell(value: Option<impl ToString>) -> String {
            value.map_or_else(|| "-".to_owned(), |value| value.to_string())
        }
        let owner = match self.time_left {
            Some(left) => format!("ttl:{}", durations::approximate(left)),
            None => cell(self.owner),
        };
        [owner, cell(self.version), cell(self.size), self.label.clone()]
    }

    fn json(&self) -> JsonRow<'_> {
        let value = self.value.as_deref().map(JsonValue::new);
        JsonRow { row: self, value, ttl: JsonTtl::new(self.owner, self.time_left) }
    }
}

/// Reads the time that each key with a time to live has left.
async fn add_time_left(client: &Client, rows: &mut [Row]) -> CliResult {
    let read = async |row: &mut Row| {
        // If the key has expired since it was listed, no time is left.
        row.time_left = Some(client.time_to_live(&row.key).await?.unwrap_or_default());
        Ok(())
    };
    let expiring = rows.iter_mut().filter(|row| row.owner == Some(SessionId::TTL));
    stream::iter(expiring).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await
}

/// Sorts the rows as a tree and draws the branches in their labels. Adds a row for `root` and for
/// each implicit directory.
fn draw_tree(root: &Key, mut rows: Vec<Row>) -> Vec<Row> {
    let ancestors = rows.iter().flat_map(|row| row.key.ancestors()).filter(|it| it.is_below(root));
    let directories: BTreeSet<Key> = ancestors.collect();
    rows.extend(directories.into_iter().map(|key| Row::bare(String::new(), key)));
    // The sort is stable, so if a directory is also an entry, the entry's row is kept.
    rows.sort_by(|a, b| a.key.segments().cmp(b.key.segments()));
    rows.dedup_by(|a, b| a.key == b.key);

    // Go from the last row to the first, to know at each level whether a sibling follows.
    let mut sibling_follows = Vec::new();
    let root_depth = root.segments().count();
    for row in rows.iter_mut().rev() {
        let level = row.key.segments().count() - root_depth - 1;
        sibling_follows.resize(level + 1, false);
        let trunks =
            sibling_follows[..level].iter().map(|&more| if more { "│   " } else { "    " });
        let branch = if sibling_follows[level] { "├── " } else { "└── " };
        row.label = trunks.chain([branch, row.key.name()]).collect();
        sibling_follows[level] = true;
    }
    rows.insert(0, Row::bare(root.to_string(), root.clone()));
    rows
}
