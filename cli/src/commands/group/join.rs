//! `rollkeep group join`: is a member until it is stopped, or while a command runs.

use std::{ffi::OsString, time::Duration};

use clap::Args;
use rollkeep::Key;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::{
    check::Check,
    listing::Metadata,
    membership::{Failure, Goal, Membership},
};
use crate::{
    arguments::parse_positive_duration,
    child::{Child, Event, Holding, Script},
    context::Context,
    durations::human,
    error::{CliError, CliResult, print_message},
    signals::Signals,
};

/// The least time that a check gets by default, however often it runs.
const SHORTEST_DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long leaving may delay the signal that stops the command.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Join {
    /// The group's key, such as /web
    group: String,
    /// The member's name, such as web-1. It replaces any member that already has this name
    name: String,
    /// Data that others can read about this member, such as '{"host":"10.0.0.7","port":8080}'
    #[arg(long, value_name = "JSON", default_value = "null", allow_negative_numbers = true)]
    metadata: String,
    /// A health check, run with sh. The member is in the group only while the check exits with 0
    #[arg(long, value_name = "CMD")]
    check: Option<OsString>,
    /// How often to run the check
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    #[arg(default_value = "5s", requires = "check")]
    check_every: Duration,
    /// How long a check may run before it is ended and counts as failed
    /// [default: --check-every, at least 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    #[arg(requires = "check")]
    check_timeout: Option<Duration>,
    /// Store a record that lets a Rust program take over this member's work after a crash
    #[arg(long)]
    failover: bool,
    /// A command to run. When it ends, rollkeep exits with its status
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Join {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let (key, metadata) = (self.group_key()?, self.parse_metadata()?);
        let inherited = context.variable_for_children()?;
        let mut check = self.check.map(|line| Check {
            script: Script::check(line, inherited.clone()),
            interval: self.check_every,
            timeout: self.check_timeout.unwrap_or(self.check_every.max(SHORTEST_DEFAULT_TIMEOUT)),
        });
        let (client, mut signals) = context.connect().await?;
        // Only a failover removes the record of a crash, and no script can run one.
        let group = client.group(&key)?;
        let group = if self.failover { group } else { group.without_failover() };
        let mut membership = Membership::new(client.clone(), group, self.name, metadata);
        if check.is_none() {
            let (is_stopped, joined) = signals.unless_signalled_twice(membership.join()).await;
            joined?;
            if is_stopped {
                return signals.unless_signalled(membership.leave()).await;
            }
        }

        let timeout = client.session().timeout;
        let start = || Child::start(&self.command, [inherited], Holding::Registration, timeout);
        let child = (!self.command.is_empty()).then(start).transpose()?;
        let result = serve(membership, check.as_mut(), child, &mut signals).await;
        if let Some(check) = &mut check {
            check.script.end().await;
        }
        result
    }

    /// Also checks the name, because with a check the join comes after the command has started.
    fn group_key(&self) -> CliResult<Key> {
        let key = Key::parse(&self.group)?;
        if self.name.is_empty() || self.name.contains('/') {
            return Err(CliError::usage("a member's name cannot be empty or contain /"));
        }
        key.join(&self.name)?;
        Ok(key)
    }

    fn parse_metadata(&self) -> CliResult<Metadata> {
        RawValue::from_string(self.metadata.clone())
            .map_err(|cause| CliError::usage(format!("--metadata is not JSON: {cause}")))
    }
}

/// Keeps the membership until a signal comes, the command ends or the membership is lost.
async fn serve(
    membership: Membership,
    mut check: Option<&mut Check>,
    child: Option<Child>,
    signals: &mut Signals,
) -> CliResult {
    let (goal, goals) = watch::channel(if check.is_some() { Goal::Absent } else { Goal::Member });
    let mut following = Box::pin(membership.follow(goals));
    let stay = async {
        let report = |passes| _ = goal.send(if passes { Goal::Member } else { Goal::Absent });
        match &mut check {
            Some(check) => tokio::select! {
                result = &mut following => result,
                never = check.repeat(report) => match never {},
            },
            None => (&mut following).await,
        }
    };

    let Some(mut child) = child else {
        tokio::select! {
            biased;
            _ = signals.next() => {}
            Err(failure) = stay => return Err(failure.into()),
        }
        goal.send_replace(Goal::Leave);
        return signals.unless_signalled(following).await;
    };
    let event = tokio::select! {
        biased;
        event = child.wait_unless_stopped(signals) => Ok(event),
        Err(failure) = stay => Err(failure),
    };
    goal.send_replace(Goal::Leave);
    let leave = async move {
        match tokio::time::timeout(TIME_TO_LEAVE, following).await {
            Ok(Ok(())) => {}
            Ok(Err(failure)) => print_error(failure.into()),
            Err(_) => print_message(format_args!(
                "could not leave the group within {}, so other members may see this as a crash",
                human(TIME_TO_LEAVE)
            )),
        }
    };
    match event {
        Ok(Event::StopRequested(signal)) => _ = child.pass_on_after(signal, signals, leave).await,
        Ok(Event::Exited(Ok(()))) => {
            tokio::select! {
                () = leave => {}
                _ = signals.next() => {}
            }
            return Ok(());
        }
        // The member is dropped without leaving, so others see a crash.
        Ok(Event::Exited(failed)) => return failed,
        Err(Failure::Refused(error)) => {
            child.end().await;
            return Err(error);
        }
        // An operator may delete the member's key to drain a service, so the command goes on.
        Err(Failure::Lost(error)) => print_error(error),
    }
    if let Some(check) = check {
        check.script.end().await;
    }
    child.wait(signals).await
}

/// Prints an error that does not decide the exit status.
fn print_error(error: CliError) {
    let _ = error.report();
}
