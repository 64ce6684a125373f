//! `rollkeep group watch`: prints the members, or runs a command, each time they change.

use std::{convert::Infallible, ffi::OsString, time::Duration};

use clap::Args;
use rollkeep::Key;
use tokio::sync::watch;

use super::{listing::Listing, trusted_list};
use crate::{
    child::Script,
    context::Context,
    durations::human,
    error::{CliError, CliResult, ok_if_signalled, print_message},
    output::{Output, pipe_closed},
};

/// The pause after a failed command. It doubles after each failure in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The latest members, or `None` while they are not known.
type Members = watch::Receiver<Option<Listing>>;

#[derive(Args)]
pub struct Watch {
    /// The group's key, such as /web
    group: String,
    /// A command to run with sh at the start and after each change. It gets the members as JSON on
    /// standard input
    #[arg(long, value_name = "CMD")]
    exec: Option<OsString>,
}

impl Watch {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.group)?;
        let mut script = match self.exec {
            Some(line) => Some(Script::action(line, context.variable_for_children()?)),
            None => None,
        };
        let follow = context.with_reader(async |client, output| {
            let view = client.group(&key)?.view().await?;
            let (sender, members) = watch::channel(None);
            let act = async {
                match &mut script {
                    Some(script) => Ok(run_after_changes(script, members).await),
                    None => print_changes(output, members).await,
                }
            };
            let Err(error) = tokio::select! {
                biased;
                failed = trusted_list::publish(client, view, &sender) => failed,
                failed = act => failed,
            };
            Err(error)
        });
        let result = ok_if_signalled(follow.await);
        if let Some(script) = &mut script {
            script.end().await;
        }
        result
    }
}

async fn run_after_changes(script: &mut Script, mut members: Members) -> Infallible {
    let mut applied = None;
    let mut pause = FIRST_PAUSE;
    loop {
        let listing = other_than(applied.as_ref(), &mut members).await;
        if let Err(failure) = script.run(listing.json()).await {
            print_message(format_args!(
                "the command {failure}, and will run again within {}",
                human(pause)
            ));
            // It may have done half of its work, so it must run again even for the earlier members.
            applied = None;
            let _ = tokio::time::timeout(pause, other_than(Some(&listing), &mut members)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        } else {
            (applied, pause) = (Some(listing), FIRST_PAUSE);
        }
    }
}

async fn print_changes(output: &mut Output, mut members: Members) -> CliResult<Infallible> {
    let mut printed = None;
    loop {
        let listing = tokio::select! {
            listing = other_than(printed.as_ref(), &mut members) => listing,
            () = pipe_closed() => return Err(CliError::PipeClosed),
        };
        if printed.is_some() && !output.is_json {
            output.line("").await?;
        }
        listing.print(output).await?;
        output.flush().await?;
        printed = Some(listing);
    }
}

/// Waits until the members are known and differ from `earlier`.
async fn other_than(earlier: Option<&Listing>, members: &mut Members) -> Listing {
    let latest = members.wait_for(|latest| latest.is_some() && latest.as_ref() != earlier).await;
    match latest.ok().and_then(|latest| latest.clone()) {
        Some(listing) => listing,
        None => std::future::pending().await,
    }
}
