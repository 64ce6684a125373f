//! `rollkeep ls`: lists the keys below a key.

use std::collections::BTreeSet;

use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{Client, Entry, Key, SessionId, Version};
use serde::Serialize;

use crate::{context::Context, error::CliResult, escape::escape_controls};

const READS_AT_ONCE: usize = 16;

#[derive(Args)]
pub struct Ls {
    /// A path such as /nodes
    #[arg(default_value = "/")]
    key: String,
    /// Every key below it, in full
    #[arg(short, long)]
    recursive: bool,
    /// With owner, version and size
    #[arg(short, long)]
    long: bool,
    /// Every key below it, drawn as a tree
    #[arg(long)]
    tree: bool,
}

/// A line of the listing. An implicit directory has no version and no size.
#[derive(Serialize)]
struct Row {
    #[serde(skip)]
    label: String,
    key: Key,
    owner: Option<SessionId>,
    version: Option<Version>,
    size: Option<usize>,
}

impl Ls {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let under = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                let rows = if self.tree && !output.is_json {
                    draw_tree(&under, descendants(client, &under).await?)
                } else if self.recursive || self.tree {
                    descendants(client, &under).await?
                } else {
                    children(client, &under, self.long).await?
                };
                if self.long {
                    return output
                        .table(&rows, ["OWNER", "VERSION", "SIZE", "KEY"], Row::cells)
                        .await;
                }
                if output.is_json {
                    return output
                        .json(&rows.iter().map(|row| &row.label).collect::<Vec<_>>())
                        .await;
                }
                for row in &rows {
                    output.line(escape_controls(&row.label)).await?;
                }
                Ok(())
            })
            .await
    }
}

impl Row {
    fn new(label: String, key: Key, entry: Option<&Entry>) -> Self {
        let (version, size) = entry.map(|entry| (entry.version, entry.value.len())).unzip();
        Self { label, key, owner: entry.and_then(|entry| entry.owner), version, size }
    }

    fn cells(&self) -> [String; 4] {
        fn cell(value: Option<impl ToString>) -> String {
            value.map_or_else(|| "-".to_owned(), |value| value.to_string())
        }
        [cell(self.owner), cell(self.version), cell(self.size), self.label.clone()]
    }
}

async fn children(client: &Client, under: &Key, with_details: bool) -> CliResult<Vec<Row>> {
    let row = async |name: String| {
        let key = under.join(&name)?;
        let entry = if with_details { client.get(&key).await? } else { None };
        Ok(Row::new(name, key, entry.as_ref()))
    };
    stream::iter(client.children(under).await?).map(row).buffered(READS_AT_ONCE).try_collect().await
}

/// Lists all keys below `under`. Each value is dropped when it arrives, to save memory.
async fn descendants(client: &Client, under: &Key) -> CliResult<Vec<Row>> {
    let row = |entry: Entry| Row::new(entry.key.to_string(), entry.key.clone(), Some(&entry));
    let mut rows: Vec<Row> = client.scan(under).map_ok(row).try_collect().await?;
    rows.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(rows)
}

/// Sorts the rows as a tree and draws the branches in their labels. Adds a row for `root` and for
/// each implicit directory.
fn draw_tree(root: &Key, mut rows: Vec<Row>) -> Vec<Row> {
    let ancestors = rows.iter().flat_map(|row| row.key.ancestors()).filter(|it| it.is_below(root));
    let directories: BTreeSet<Key> = ancestors.collect();
    rows.extend(directories.into_iter().map(|key| Row::new(String::new(), key, None)));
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
    rows.insert(0, Row::new(root.to_string(), root.clone(), None));
    rows
}
