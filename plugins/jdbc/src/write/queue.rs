//! The task that does all writes of a session. Commits that arrive while it is busy share its next
//! transaction, so they wait for the revision row once and need one flush to disk.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use rollkeep_api::{Commit, Outcome, Result, Write};
use tokio::sync::{mpsc, oneshot};

use crate::{
    context::session_context::SessionContext,
    write::{group::ReadSet, single_statement, statements, transaction::SqlTransaction},
};

/// The limits of a group. They keep its script small and the lock on the revision row short. A
/// single commit may be larger.
const GROUP_BYTES: usize = 256 * 1024;
const GROUP_OPERATIONS: usize = 512;

pub(crate) struct QueuedCommit {
    pub commit: Commit,
    /// The time to live of the key that the commit's one write stores.
    pub ttl: Option<Duration>,
    pub reply: oneshot::Sender<Result<Outcome>>,
}

pub(crate) async fn run(context: Arc<SessionContext>, mut queue: mpsc::Receiver<QueuedCommit>) {
    let mut left_over = None;
    loop {
        let first = match left_over.take() {
            Some(request) => Some(request),
            None => queue.recv().await,
        };
        let Some(first) = first else { return };
        let (mut bytes, mut operations) = script_size(&first.commit);
        let mut requests = vec![first];
        while let Ok(request) = queue.try_recv() {
            let size = script_size(&request.commit);
            (bytes, operations) = (bytes + size.0, operations + size.1);
            if bytes > GROUP_BYTES || operations > GROUP_OPERATIONS {
                left_over = Some(request);
                break;
            }
            requests.push(request);
        }

        let outcomes = write(&context, &mut requests).await;
        for (index, request) in requests.into_iter().enumerate() {
            let outcome = outcomes.as_ref().map(|all| all[index].clone()).map_err(Clone::clone);
            let _ = request.reply.send(outcome);
        }
        // Yield, so that callers that write in a loop can join the next group.
        tokio::task::yield_now().await;
    }
}

/// Applies the commits, and returns an outcome for each request that stays in the list. It removes
/// the requests whose caller has stopped waiting before their conditions were checked.
async fn write(context: &SessionContext, requests: &mut Vec<QueuedCommit>) -> Result<Vec<Outcome>> {
    context.ensure_live()?;
    if let [QueuedCommit { commit, ttl: None, reply }] = &mut requests[..]
        && let Some(outcome) = single_statement::try_commit(context, commit, reply.closed()).await?
    {
        return Ok(vec![outcome]);
    }
    let mut read_set = ReadSet::default();
    requests.iter().for_each(|request| read_set.add(&request.commit));
    let begun = tokio::select! {
        biased;
        _ = join_all(requests.iter_mut().map(|request| request.reply.closed())) => None,
        begun = SqlTransaction::begin(context, statements::reads(context, &read_set)) => Some(begun?),
    };
    requests.retain(|request| begun.is_some() && !request.reply.is_closed());
    let Some((transaction, results)) = begun else { return Ok(Vec::new()) };

    let Some((mut group, create_times)) =
        statements::parse_reads(context, &transaction, &read_set, results)?
    else {
        let revision = transaction.revision;
        transaction.roll_back().await;
        return Err(context.expire_at(revision));
    };
    let outcomes =
        requests.iter().map(|request| group.apply(&request.commit, request.ttl)).collect();
    if group.events.is_empty() {
        transaction.roll_back().await;
    } else {
        let (script, advance) = statements::writes(context, &transaction, &group, &create_times);
        transaction.commit(script, Some(advance)).await?;
    }
    Ok(outcomes)
}

/// Estimates the bytes and the operations that a commit adds to a script. The estimate includes the
/// ancestors of each key, since they are read too.
fn script_size(commit: &Commit) -> (usize, usize) {
    let write = |write: &Write| {
        let key = write.key();
        key.as_str().len() * key.segments().count() + write.value().map_or(0, |value| value.len())
    };
    let conditions = commit.conditions.iter().map(|condition| condition.key().as_str().len());
    let bytes = commit.writes.iter().map(write).chain(conditions).sum();
    (bytes, 1 + commit.writes.len())
}
