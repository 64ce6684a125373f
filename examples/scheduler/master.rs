//! A master claims the workflows that belong to its slot, and gives their ready tasks to the
//! workers that have the most room. It also takes over the work of dead nodes.
//!
//! It reads from local mirrors, which may be behind the store. That does no harm, because each
//! write has conditions, and the store refuses a write that was based on old data.

use std::collections::BTreeMap;

use anyhow::Result;
use rollkeep::{
    Client, Entry, ErrorKind, Mirror, Transaction,
    group::{Balancer, Failover, GroupView, LoadShares, Member, Strategy},
    load::LoadReport,
};
use rollkeep_examples::{Node, Role};

use super::{
    RETRY,
    layout::{Layout, moved},
    workflow::{Outcome, Workflow},
};

/// How many workflows a master runs at once.
const CAPACITY: usize = 8;

pub async fn run(node: &Node) -> Result<()> {
    let (client, layout) = (&node.client, &Layout(node.root.clone()));
    tokio::try_join!(
        node.serve(|| 0.0, async |member| Master::new(node, layout, member).await?.run().await),
        node.watch_the_cluster(),
        node.fail_over(Role::Master, async |dead| requeue_workflows(client, layout, dead).await),
        node.fail_over(Role::Worker, async |dead| recall_tasks(client, layout, dead).await),
    )?;
    Ok(())
}

struct Master<'a> {
    node: &'a Node,
    layout: &'a Layout,
    member: &'a Member<LoadReport>,
    masters: GroupView<LoadReport>,
    workers: Balancer<LoadReport>,
    queue: Mirror,
    running: Mirror,
    dispatched: Mirror,
    results: Mirror,
}

impl<'a> Master<'a> {
    async fn new(
        node: &'a Node,
        layout: &'a Layout,
        member: &'a Member<LoadReport>,
    ) -> Result<Self> {
        let by_load = Strategy::ByLoad(LoadShares::default());
        Ok(Self {
            node,
            layout,
            member,
            masters: node.group(Role::Master)?.view().await?,
            workers: node.group(Role::Worker)?.view().await?.balancer(by_load),
            queue: node.client.mirror(layout.queue()?).await?,
            running: node.client.mirror(layout.running(member.incarnation())?).await?,
            dispatched: node.client.mirror(layout.dispatched()?).await?,
            results: node.client.mirror(layout.results()?).await?,
        })
    }

    async fn run(mut self) -> Result<()> {
        loop {
            self.claim().await?;
            for workflow in self.running.entries() {
                self.advance(&workflow).await?;
            }
            tokio::select! {
                changed = self.queue.changed() => changed?,
                changed = self.running.changed() => changed?,
                changed = self.dispatched.changed() => changed?,
                changed = self.results.changed() => changed?,
                // The mirrors do not report a new slot, a free worker or the end of an outage.
                () = tokio::time::sleep(RETRY) => {}
            }
        }
    }

    async fn claim(&self) -> Result<()> {
        let Some(slot) = self.masters.slot(self.member) else { return Ok(()) };
        let mut queued: Vec<(u64, Entry)> = (self.queue.entries().into_iter())
            .filter_map(|entry| Some((entry.key.name().parse().ok()?, entry)))
            .filter(|(id, _)| slot.owns(*id))
            .collect();
        queued.sort_by_key(|(id, _)| *id);
        queued.truncate(CAPACITY.saturating_sub(self.running.entries().len()));
        for (_, Entry { key, value, version, .. }) in queued {
            let running = self.layout.running(self.member.incarnation())?.join(key.name())?;
            self.commit(
                Transaction::new().if_version(&key, version).delete(key).put(running, value),
            )
            .await?;
        }
        Ok(())
    }

    /// Dispatches the workflow's ready tasks, or finishes it when none is left.
    async fn advance(&self, running: &Entry) -> Result<()> {
        let id = running.key.name();
        let Ok(workflow) = running.json::<Workflow>() else {
            return self.finish(running, [], "unreadable").await;
        };
        let results = self.layout.results()?.join(id)?;
        let mut succeeded = BTreeMap::new();
        for name in workflow.0.keys() {
            if let Some(result) = self.results.get(results.join(name)?) {
                succeeded.insert(name.as_str(), matches!(result.json::<Outcome>(), Ok(Ok(_))));
            }
        }
        let ready = workflow
            .ready(|name| succeeded.contains_key(name), |name| succeeded.get(name) == Some(&true));
        if ready.is_empty() {
            let verdict = if succeeded.values().all(|ok| *ok) { "succeeded" } else { "failed" };
            return self.finish(running, succeeded.into_keys(), verdict).await;
        }
        for (name, task) in ready {
            let path = format!("{id}/{name}");
            let mark = self.layout.dispatched()?.join(&path)?;
            if self.dispatched.get(&mark).is_some() {
                continue;
            }
            let Some(worker) = self.workers.pick() else { break };
            let dispatch = Transaction::new()
                .if_exists(&running.key)
                .if_exists(self.layout.accepting(worker.incarnation)?)
                .if_absent(&mark)
                .put(mark, "")
                .put_json(self.layout.inbox(worker.incarnation)?.join(&path)?, task);
            self.commit(dispatch).await?;
        }
        Ok(())
    }

    async fn finish(
        &self,
        running: &Entry,
        tasks: impl IntoIterator<Item = &str>,
        verdict: &str,
    ) -> Result<()> {
        let id = running.key.name();
        let mut finish = Transaction::new().if_exists(&running.key).delete(&running.key);
        for name in tasks {
            finish = finish.delete(self.layout.dispatched()?.join(id)?.join(name)?);
        }
        if self.commit(finish.put(self.layout.finished()?.join(id)?, verdict)).await? {
            self.node.say(format!("workflow {id} {verdict}"));
        }
        Ok(())
    }

    /// Tries once to commit with this member's fence. If that fails, the mirrors still show the
    /// work as not done, so the master tries again in its next round.
    async fn commit(&self, transaction: Transaction) -> Result<bool> {
        use ErrorKind::{ConditionFailed, Lost, OutcomeUnknown, Unavailable};
        match self.node.client.commit(transaction.fenced(self.member.fence())).await {
            Ok(_) => Ok(true),
            Err(error) => match error.kind() {
                ConditionFailed | Lost | Unavailable | OutcomeUnknown => Ok(false),
                _ => Err(error.into()),
            },
        }
    }
}

/// Puts a dead master's workflows back in the queue. Their tasks keep running meanwhile.
async fn requeue_workflows(
    client: &Client,
    layout: &Layout,
    dead: &Failover<LoadReport>,
) -> rollkeep::Result<()> {
    for Entry { key, value, .. } in client.list(layout.running(dead.incarnation())?).await? {
        let queued = layout.queue()?.join(key.name())?;
        let requeue = Transaction::new().if_exists(&key).delete(key).put(queued, value);
        client.commit(requeue.fenced(dead.fence())).await?;
    }
    Ok(())
}

/// Closes a dead worker's inbox and empties it, so that masters dispatch those tasks again.
async fn recall_tasks(
    client: &Client,
    layout: &Layout,
    dead: &Failover<LoadReport>,
) -> rollkeep::Result<()> {
    client.delete(layout.accepting(dead.incarnation())?).await?;
    let inbox = layout.inbox(dead.incarnation())?;
    for Entry { key, .. } in client.list(&inbox).await? {
        let mark = moved(&key, &inbox, &layout.dispatched()?)?;
        let recall = Transaction::new().if_exists(&key).delete(key).delete(mark);
        client.commit(recall.fenced(dead.fence())).await?;
    }
    Ok(())
}
