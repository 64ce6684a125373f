//! `register`.

use std::{ffi::OsString, pin::pin};

use clap::Args;
use rollkeep::Key;

use crate::{
    arguments::value,
    child::{Child, Holding},
    context::Context,
    error::{Failure, Outcome, done_if_stopped, say},
};

#[derive(Args)]
#[command(override_usage = "rollkeep register [OPTIONS] <KEY> <VALUE> [-- <CMD>...]")]
pub struct Register {
    /// A path such as /nodes/worker-1
    key: String,
    /// The value, or - to read it from standard input
    #[arg(allow_hyphen_values = true, required_unless_present = "command")]
    value: Option<OsString>,
    /// The command to run meanwhile, whose exit status is passed on
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Register {
    pub async fn run(self, context: &mut Context) -> Outcome {
        let (argument, command) = match self.value {
            Some(value) => (value, self.command),
            None => split_value(&self.command)?,
        };
        let (key, value) = (Key::parse(&self.key)?, value(argument)?);
        let (client, mut signals) = context.connect().await?;
        let registration = signals.unless_stopped(client.register(&key, value)).await?;
        tracing::info!(%key, session = %client.session().id, "registered");
        let mut lost = pin!(async {
            registration.lost().await;
            format!(
                "{key} is no longer registered: it was deleted or taken over, or the client gave up"
            )
        });
        if command.is_empty() {
            let until_lost = async { Err(Failure::broken(lost.await)) };
            return done_if_stopped(signals.unless_stopped(until_lost).await);
        }

        let mut child =
            Child::start(&command, [], Holding::Registration, client.session().timeout)?;
        // An operator may delete the key to drain a service, which should then finish its work.
        tokio::select! {
            outcome = child.wait(&mut signals) => return outcome,
            message = &mut lost => say(message),
        }
        child.wait(&mut signals).await
    }
}

/// Reads `-- VALUE [-- CMD...]`, the form for a value that looks like an option, such as `-v`.
fn split_value(words: &[OsString]) -> Outcome<(OsString, Vec<OsString>)> {
    let has_dash = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    match words {
        [value] if has_dash(value) => Ok((value.clone(), Vec::new())),
        [value, separator, command @ ..] if has_dash(value) && separator == "--" => {
            Ok((value.clone(), command.to_vec()))
        }
        _ => Err(Failure::usage("the value is missing: write register KEY VALUE -- CMD")),
    }
}
