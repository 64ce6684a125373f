//! `export` and `import`.

use std::{fs::File, path::PathBuf};

use clap::Args;
use futures::TryStreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rollkeep::{Key, export};

use crate::{
    context::Context,
    failure::{Failure, Outcome, say},
};

/// The first line and the last.
const LINES_WITHOUT_ENTRIES: u64 = 2;

#[derive(Args)]
pub struct Export {
    /// Only this key and all below it
    #[arg(default_value = "/")]
    key: String,
}

#[derive(Args)]
pub struct Import {
    /// A file that `export` wrote; `-` is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Replace the values of keys that exist
    #[arg(long)]
    overwrite: bool,
}

impl Export {
    pub async fn run(self, context: &mut Context) -> Outcome {
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                let bar = progress_bar("{spinner} {human_pos} lines");
                let mut lines = client.export(&key);
                while let Some(line) = lines.try_next().await? {
                    output.bytes(&line).await?;
                    output.bytes(b"\n").await?;
                    bar.inc(1);
                }
                let is_empty = bar.position() == LINES_WITHOUT_ENTRIES;
                drop(bar);
                if is_empty {
                    say(format_args!("warning: there is no persistent entry at or below {key}"));
                }
                Ok(())
            })
            .await
    }
}

impl Import {
    pub async fn run(self, context: &mut Context) -> Outcome {
        context.resolve()?;
        let import = if self.file == *"-" {
            export::Import::from_reader(std::io::stdin()).await?
        } else if self.file.is_file() {
            export::Import::new(&self.file)
        } else {
            // A named pipe cannot be read twice, as a file is.
            let pipe = File::open(&self.file).map_err(|cause| {
                Failure::usage(format_args!("cannot read {}: {cause}", self.file.display()))
            })?;
            export::Import::from_reader(pipe).await?
        };
        let import = if self.overwrite { import.overwrite() } else { import };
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
                    say(format_args!("{} written, {} already there", done.written, done.unchanged));
                }
                output.receipt(&last).await
            })
            .await
    }
}

/// Shown only on a terminal, and cleared when it is dropped.
fn progress_bar(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
