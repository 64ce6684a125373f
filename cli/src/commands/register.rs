//! `rollkeep register`: keeps an ephemeral key until it is stopped, or while a command runs.

use std::{ffi::OsString, pin::pin};

use clap::Args;
use rollkeep::Key;

use crate::{
    arguments::read_value,
    child::{Child, Holding},
    context::Context,
    error::{CliError, CliResult, ok_if_signalled, print_message},
};

#[derive(Args)]
#[command(override_usage = "rollkeep register [OPTIONS] <KEY> <VALUE> [-- <CMD>...]")]
pub struct Register {
    /// The key, such as /nodes/worker-1
    key: String,
    /// The value, or - to read it from standard input
    #[arg(allow_hyphen_values = true, required_unless_present = "command")]
    value: Option<OsString>,
    /// A command to run. When it ends, rollkeep exits with its status
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Register {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let (argument, command) = match self.value {
            Some(value) => (value, self.command),
            None => split_value(&self.command)?,
        };
        let (key, value) = (Key::parse(&self.key)?, read_value(argument)?);
        let inherited =
            (!command.is_empty()).then(|| context.variable_for_children()).transpose()?;
        let (client, mut signals) = context.connect().await?;
        let registration = signals.unless_signalled(client.register(&key, value)).await?;
        tracing::info!(%key, session = %client.session().id, "registered");
        let mut lost = pin!(async {
            registration.lost().await;
            format!(
                "{key} is no longer registered: it was deleted, another process registered it, \
                 or this client stopped trying to reconnect"
            )
        });
        if command.is_empty() {
            let until_lost = async { Err(CliError::failed(lost.await)) };
            return ok_if_signalled(signals.unless_signalled(until_lost).await);
        }

        let mut child =
            Child::start(&command, inherited, Holding::Registration, client.session().timeout)?;
        // An operator may delete the key to drain a service, so the command is left running.
        tokio::select! {
            result = child.wait(&mut signals) => return result,
            message = &mut lost => print_message(message),
        }
        child.wait(&mut signals).await
    }
}

/// Reads `-- VALUE [-- CMD...]`, the form for a value that looks like an option, such as `-v`.
fn split_value(words: &[OsString]) -> CliResult<(OsString, Vec<OsString>)> {
    let has_dash = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    match words {
        [value] if has_dash(value) => Ok((value.clone(), Vec::new())),
        [value, separator, command @ ..] if has_dash(value) && separator == "--" => {
            Ok((value.clone(), command.to_vec()))
        }
        _ => Err(CliError::usage("the value is missing: write register KEY VALUE -- CMD")),
    }
}
