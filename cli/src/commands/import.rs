//! `rollkeep import`: writes the entries of an export.

use std::{fs::File, path::PathBuf};

use clap::Args;
use futures::TryStreamExt;
use rollkeep::{
    Key,
    export::{self, ImportPlan},
};
use serde::Serialize;

use crate::{
    context::Context,
    error::{CliError, CliResult, print_message},
    escape::escape_controls,
    output::{Output, progress_bar},
};

#[derive(Args)]
pub struct Import {
    /// A file that `export` wrote, or - to read standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Replace the values of keys that already exist
    #[arg(long)]
    overwrite: bool,
    /// Only show what would change, and whether the store's clients would lose their locks
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct JsonPlan<'p> {
    created: &'p [Key],
    updated: &'p [Key],
    refused: Vec<&'p Key>,
    unchanged: usize,
    ends_sessions: bool,
}

impl Import {
    pub async fn run(self, context: &mut Context) -> CliResult {
        context.resolve()?;
        let import = if self.file == *"-" {
            export::Import::from_reader(std::io::stdin()).await?
        } else if self.file.is_file() {
            export::Import::new(&self.file)
        } else {
            // An import reads a file twice, which is not possible with a named pipe.
            let pipe = File::open(&self.file).map_err(|cause| {
                CliError::usage(format_args!("cannot read {}: {cause}", self.file.display()))
            })?;
            export::Import::from_reader(pipe).await?
        };
        let import = if self.overwrite { import.overwrite() } else { import };
        if self.dry_run {
            return context
                .with_reader(async |client, output| {
                    let plan = import.plan(client).await?;
                    print_plan(&plan, output).await?;
                    // The status and the message are those that the import itself would give.
                    plan.refused.into_iter().next().map_or(Ok(()), |first| Err(first.error.into()))
                })
                .await;
        }
        context
            .with_client(async |client, output| {
                let bar = progress_bar("{wide_bar} {human_pos}/{human_len} entries");
                let (mut steps, mut last) = (import.run(client), None);
                while let Some(progress) = steps.try_next().await? {
                    bar.set_length(progress.entries as u64);
                    bar.set_position((progress.unchanged + progress.written) as u64);
                    last = Some(progress);
                }
                drop(bar);
                if let Some(done) = last.as_ref().filter(|_| !output.is_json) {
                    print_message(format_args!(
                        "{} written, {} already there",
                        done.written, done.unchanged
                    ));
                }
                output.json_if_requested(&last).await
            })
            .await
    }
}

async fn print_plan(plan: &ImportPlan, output: &mut Output) -> CliResult {
    let &ImportPlan { ref created, ref updated, unchanged, ends_sessions, .. } = plan;
    let refused: Vec<&Key> = plan.refused.iter().map(|entry| &entry.key).collect();
    if output.is_json {
        return output
            .json(&JsonPlan { created, updated, refused, unchanged, ends_sessions })
            .await;
    }
    let actions = (created.iter().map(|key| ("create", key)))
        .chain(updated.iter().map(|key| ("update", key)))
        .chain(refused.iter().map(|&key| ("refuse", key)));
    for (action, key) in actions {
        output.line(format!("{action} {}", escape_controls(key.as_str()))).await?;
    }
    let counts = format!(
        "{} to create, {} to update, {} refused, {unchanged} already there",
        created.len(),
        updated.len(),
        refused.len()
    );
    output.line(counts).await?;
    output
        .line(match ends_sessions {
            true => {
                "the store's clients would lose their locks, because its versions must be raised"
            }
            false => "the store's clients would keep their locks",
        })
        .await
}
