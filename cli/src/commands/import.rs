//! `rollkeep import`: writes the entries of an export.

use std::{fs::File, path::PathBuf};

use clap::Args;
use futures::TryStreamExt;
use rollkeep::export;

use crate::{
    context::Context,
    error::{CliError, CliResult, print_message},
    output::progress_bar,
};

#[derive(Args)]
pub struct Import {
    /// A file that `export` wrote; `-` is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Replace the values of keys that exist
    #[arg(long)]
    overwrite: bool,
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
