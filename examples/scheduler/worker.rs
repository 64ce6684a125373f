//! A worker runs the tasks in its inbox and records their outcomes.

use std::sync::Arc;

use anyhow::Result;
use futures::TryStreamExt;
use rollkeep::{Entry, ErrorKind, Event, Scope, Transaction, group::Member, load::LoadReport};
use rollkeep_examples::Node;
use tokio::sync::Semaphore;

use super::{
    RETRY,
    layout::{Layout, moved},
    tasks,
    workflow::{Outcome, Task},
};

/// How many tasks run at once.
const POOL: usize = 8;
const LONGEST_OUTPUT: usize = 4096;

pub async fn run(node: &Node) -> Result<()> {
    let pool = Arc::new(Semaphore::new(POOL));
    let gauge = pool.clone();
    let in_use = move || 1.0 - gauge.available_permits() as f64 / POOL as f64;
    node.serve(in_use, async |member| work(node, member, &pool).await).await
}

async fn work(node: &Node, member: &Member<LoadReport>, pool: &Semaphore) -> Result<()> {
    let layout = Layout(node.root.clone());
    let (inbox, results) = (layout.inbox(member.incarnation())?, layout.results()?);
    let accept = Transaction::new().put(layout.accepting(member.incarnation())?, "");
    commit(node, member, accept).await?;

    let run = async |entry: Entry| {
        let outcome = {
            let _place = pool.acquire().await?;
            outcome(&entry).await
        };
        let record = Transaction::new().if_exists(&entry.key).delete(&entry.key);
        commit(node, member, record.put_json(moved(&entry.key, &inbox, &results)?, &outcome)).await
    };
    let events = node.client.subscribe(&inbox, Scope::Descendants).await?.err_into();
    let on_event = async |event| match event {
        Event::Added { entry, .. } => run(entry).await,
        _ => Ok(()),
    };
    events.try_for_each_concurrent(POOL, &on_event).await
}

async fn outcome(entry: &Entry) -> Outcome {
    let run = async {
        let task: Task = entry.json()?;
        tasks::find(&task.kind)?.run(&task.argument).await
    };
    let shorten = |text: String| text.chars().take(LONGEST_OUTPUT).collect();
    run.await.map(shorten).map_err(|error| shorten(format!("{error:#}")))
}

/// Commits with this member's fence, and keeps trying during an outage. Once the member's failover
/// has begun, the fence stops the write, and another worker gets the task.
async fn commit(node: &Node, member: &Member<LoadReport>, transaction: Transaction) -> Result<()> {
    let transaction = transaction.fenced(member.fence());
    while let Err(error) = node.client.commit(transaction.clone()).await {
        match error.kind() {
            // A condition fails if an earlier try was applied but its reply was lost.
            ErrorKind::ConditionFailed | ErrorKind::Lost => break,
            ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => tokio::time::sleep(RETRY).await,
            _ => return Err(error.into()),
        }
    }
    Ok(())
}
