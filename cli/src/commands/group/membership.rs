//! Joins and leaves a group, as the check and the signals of `group join` require.

use std::time::Duration;

use rollkeep::{
    Client, ErrorKind, Result,
    group::{Group, Incarnation, Loss, Member},
};
use tokio::sync::watch;

use super::listing::Metadata;
use crate::error::{CliError, CliResult, print_message};

/// The pause after a join that failed for a reason that may pass.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Member,
    /// Stay out for now. A member that goes for this reason is seen to crash, since its work may be
    /// unfinished.
    Absent,
    /// Leave cleanly, and for good.
    Leave,
}

/// Why this process is out of the group for good, without having been asked to leave.
pub enum Failure {
    /// It has never been a member.
    Refused(CliError),
    Lost(CliError),
}

/// Dropping this removes the member, as a crash.
pub struct Membership {
    client: Client,
    group: Group<Metadata>,
    name: String,
    metadata: Metadata,
    member: Option<Member<Metadata>>,
    /// The incarnation of the last successful join.
    latest: Option<Incarnation>,
}

impl Membership {
    pub fn new(client: Client, group: Group<Metadata>, name: String, metadata: Metadata) -> Self {
        Self { client, group, name, metadata, member: None, latest: None }
    }

    /// Joins, and takes the name from any other member.
    pub async fn join(&mut self) -> Result<()> {
        let member = self.group.join(&self.name, &self.metadata).await?;
        let incarnation = member.incarnation();
        tracing::info!(group = %self.group.key(), name = ?self.name, %incarnation, "joined");
        (self.member, self.latest) = (Some(member), Some(incarnation));
        Ok(())
    }

    /// Follows the goal until that is to leave, and it has left.
    pub async fn follow(mut self, mut goal: watch::Receiver<Goal>) -> Result<(), Failure> {
        loop {
            let current = *goal.borrow_and_update();
            let step = match (current, &self.member) {
                (Goal::Leave, _) => return self.leave().await.map_err(Failure::Lost),
                (Goal::Absent, _) => {
                    self.member = None;
                    tokio::select! {
                        _ = goal.changed() => Ok(()),
                        error = self.client.closed() => Err(error.into()),
                    }
                }
                (Goal::Member, Some(member)) => tokio::select! {
                    biased;
                    loss = member.lost() => self.handle_loss(loss).await,
                    _ = goal.changed() => Ok(()),
                },
                (Goal::Member, None) => self.try_to_join(&mut goal).await,
            };
            step.map_err(if self.latest.is_some() { Failure::Lost } else { Failure::Refused })?;
        }
    }

    pub async fn leave(self) -> CliResult {
        let Some(member) = self.member else { return Ok(()) };
        Ok(member.leave().await?)
    }

    async fn handle_loss(&mut self, loss: Loss) -> CliResult {
        self.member = None;
        let (name, group) = (&self.name, self.group.key());
        match loss {
            Loss::FailedOver => {
                print_message(format_args!("{name} was failed over, and now joins {group} again"));
                Ok(())
            }
            Loss::Closed => Err(self.client.closed().await.into()),
            _ => Err(CliError::failed(format!(
                "{name} is no longer a member of {group}: another process has joined under this \
                 name, or its key was deleted"
            ))),
        }
    }

    /// Fails only if trying again cannot help.
    async fn try_to_join(&mut self, goal: &mut watch::Receiver<Goal>) -> CliResult {
        let attempt = async {
            tokio::select! {
                result = self.wait_until_name_is_free() => result?,
                _ = goal.changed() => return Ok(()),
            }
            // A request to leave does not cancel the join, or others could see a crash.
            tokio::select! {
                result = self.join() => result,
                _ = goal.wait_for(|goal| *goal == Goal::Absent) => Ok(()),
            }
        };
        match attempt.await {
            Err(error) if may_pass(&error) => {
                print_message(format_args!("cannot join now, and will try again: {error}"));
                let _ = tokio::time::timeout(RETRY_PAUSE, goal.changed()).await;
                Ok(())
            }
            result => Ok(result?),
        }
    }

    /// Only the first join may take the name over, as a restarted service must. Otherwise an old
    /// process whose check passes again would displace its successor.
    async fn wait_until_name_is_free(&self) -> Result<()> {
        let Some(mut known) = self.latest else { return Ok(()) };
        let mut view = self.group.view().await?;
        while let Some(peer) = view.get(&self.name) {
            if std::mem::replace(&mut known, peer.incarnation) != peer.incarnation {
                print_message(format_args!(
                    "another process has joined as {}, so this one waits until that is gone",
                    self.name
                ));
            }
            view.changed().await?;
        }
        Ok(())
    }
}

/// A join is safe to repeat after an unknown outcome, because the client withdraws the failed one.
/// `Store` includes a store that is full.
fn may_pass(error: &rollkeep::Error) -> bool {
    error.is_retryable() || matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::Store)
}

impl From<Failure> for CliError {
    fn from((Failure::Refused(error) | Failure::Lost(error)): Failure) -> Self {
        error
    }
}
