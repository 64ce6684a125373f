//! The one task that writes for a session. Commits that arrive while it is busy share its next
//! transaction, and so one wait for the revision row and one flush to disk.

use std::sync::Arc;

use futures::future::join_all;
use rollkeep_api::{Commit, Outcome, Result, Write};
use tokio::sync::{mpsc, oneshot};

use crate::{
    context::session_context::Store,
    write::{group::Needs, single_statement, statements, transaction::Transaction},
};

/// A group's bounds, which keep its script small and the revision row briefly held. One commit
/// alone may be larger.
const GROUP_BYTES: usize = 256 * 1024;
const GROUP_OPERATIONS: usize = 512;

pub(crate) struct Request {
    pub commit: Commit,
    pub reply: oneshot::Sender<Result<Outcome>>,
}

pub(crate) async fn run(store: Arc<Store>, mut queue: mpsc::Receiver<Request>) {
    let mut left_over = None;
    loop {
        let first = match left_over.take() {
            Some(request) => Some(request),
            None => queue.recv().await,
        };
        let Some(first) = first else { return };
        let (mut bytes, mut operations) = weigh(&first.commit);
        let mut requests = vec![first];
        while let Ok(request) = queue.try_recv() {
            let weight = weigh(&request.commit);
            (bytes, operations) = (bytes + weight.0, operations + weight.1);
            if bytes > GROUP_BYTES || operations > GROUP_OPERATIONS {
                left_over = Some(request);
                break;
            }
            requests.push(request);
        }

        let outcomes = write(&store, &mut requests).await;
        for (index, request) in requests.into_iter().enumerate() {
            let outcome = outcomes.as_ref().map(|all| all[index].clone()).map_err(Clone::clone);
            let _ = request.reply.send(outcome);
        }
        // Callers that write in a loop get to join the next group.
        tokio::task::yield_now().await;
    }
}

/// Gives an outcome for each request that it leaves in the list. It removes those whose caller has
/// gone before they were judged.
async fn write(store: &Store, requests: &mut Vec<Request>) -> Result<Vec<Outcome>> {
    store.ensure_live()?;
    if let [request] = &requests[..]
        && !request.reply.is_closed()
        && let Some(outcome) = single_statement::try_commit(store, &request.commit).await?
    {
        return Ok(vec![outcome]);
    }
    let mut needs = Needs::default();
    requests.iter().for_each(|request| needs.add(&request.commit));
    let begun = tokio::select! {
        biased;
        _ = join_all(requests.iter_mut().map(|request| request.reply.closed())) => None,
        begun = Transaction::begin(store, statements::reads(store, &needs)) => Some(begun?),
    };
    requests.retain(|request| begun.is_some() && !request.reply.is_closed());
    let Some((transaction, answers)) = begun else { return Ok(Vec::new()) };

    let Some((mut group, births)) = statements::found(store, &transaction, &needs, answers)? else {
        let revision = transaction.revision;
        transaction.roll_back().await;
        return Err(store.expire_at(revision));
    };
    let outcomes = requests.iter().map(|request| group.apply(&request.commit)).collect();
    if group.events.is_empty() {
        transaction.roll_back().await;
    } else {
        let (script, ending) = statements::writes(store, &transaction, &group, &births);
        transaction.commit(script, Some(ending)).await?;
    }
    Ok(outcomes)
}

/// The bytes and the operations that a commit adds to a script. A key brings its ancestors.
fn weigh(commit: &Commit) -> (usize, usize) {
    let write = |write: &Write| {
        let key = write.key();
        key.as_str().len() * key.segments().count() + write.value().map_or(0, |value| value.len())
    };
    let conditions = commit.conditions.iter().map(|condition| condition.key().as_str().len());
    let bytes = commit.writes.iter().map(write).chain(conditions).sum();
    (bytes, 1 + commit.writes.len())
}
