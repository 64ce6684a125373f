//! Nodes that increment a counter under a lock and watch their group, and what they saw.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use rollkeep::{
    Client, Config, ErrorKind, FencingToken, LockGuard, Transaction,
    group::{Departure, GroupEvent, Member},
};
pub use rollkeep_test_servers::until;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// A namespace in a store.
#[derive(Clone)]
pub struct StoreNamespace {
    pub url: String,
    pub namespace: String,
}

impl StoreNamespace {
    pub fn config(&self) -> Config {
        let config = Config::from(&self.url).without_environment();
        config.set("namespace", &self.namespace).set("session-timeout", "9s")
    }

    pub fn config_towards(&self, next: &Self) -> Config {
        self.config().set("next.url", &next.url).set("next.namespace", &next.namespace)
    }
}

#[derive(Clone, Default)]
pub struct Cluster(Arc<Mutex<Record>>);

#[derive(Default)]
pub struct Record {
    holder: Option<(FencingToken, LockGuard)>,
    last_token: Option<FencingToken>,
    acknowledged: u64,
    unknown: u64,
    /// Every change in every node's view of the group, after the first members.
    pub group_events: Vec<String>,
    violations: Vec<String>,
}

pub struct Node {
    pub client: Client,
    member: Member<()>,
    stop: CancellationToken,
    counting: AbortOnDropHandle<()>,
    _watching: JoinSet<Result<()>>,
}

impl Cluster {
    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap()
    }

    pub async fn start(&self, name: &str, config: Config) -> Result<Node> {
        let client = Client::connect(config).await?;
        let group = client.group("/nodes")?;
        let member = group.join(name, &()).await?;
        let (mut events, mut failovers) =
            (group.events().await?, group.failovers(Duration::ZERO).await?);
        while !matches!(events.try_next().await?, Some(GroupEvent::Synced)) {}
        let mut watching = JoinSet::new();
        let cluster = self.clone();
        watching.spawn(async move {
            while let Some(event) = events.try_next().await? {
                let mut record = cluster.record();
                if let GroupEvent::Left { peer, departure: Departure::Crash, .. } = &event {
                    record.violations.push(format!("{} was seen to crash", peer.name));
                }
                // A view that catches up after the move reports `Synced` again.
                if !matches!(event, GroupEvent::Synced) {
                    record.group_events.push(format!("{event:?}"));
                }
            }
            Ok(())
        });
        let cluster = self.clone();
        watching.spawn(async move {
            let failover = failovers.next().await?;
            cluster.record().violations.push(format!("{} was failed over", failover.name()));
            Ok(())
        });
        let stop = CancellationToken::new();
        let counting = tokio::spawn(self.clone().count(client.clone(), stop.clone()));
        Ok(Node {
            client,
            member,
            stop,
            counting: AbortOnDropHandle::new(counting),
            _watching: watching,
        })
    }

    /// Waits until the counter has gone up a few more times.
    pub async fn makes_progress(&self) -> Result<()> {
        let goal = self.record().acknowledged + 5;
        until("more increments", async || Ok(self.record().acknowledged >= goal)).await
    }

    /// Stops the nodes, and checks the record against the store that the cluster should be in.
    pub async fn audit(&self, nodes: Vec<Node>, home: &StoreNamespace) -> Result<()> {
        let client = Client::connect(home.config()).await?;
        let count = nodes.len();
        until("every member", async || Ok(client.children("/nodes/members").await?.len() == count))
            .await?;
        for node in nodes {
            node.leave().await?;
        }
        let counter: u64 = client.get_json("/counter").await?.context("no counter")?;
        client.close().await?;
        let Record { acknowledged, unknown, violations, .. } = &*self.record();
        ensure!(violations.is_empty(), "{violations:#?}");
        ensure!(
            (*acknowledged..=acknowledged + unknown).contains(&counter),
            "the counter is {counter} after {acknowledged} acknowledged increments and {unknown} unknown"
        );
        Ok(())
    }

    async fn count(self, client: Client, stop: CancellationToken) {
        while !stop.is_cancelled() {
            match self.increment(&client).await {
                Ok(()) => self.record().acknowledged += 1,
                Err(error) => match error.kind() {
                    ErrorKind::OutcomeUnknown => self.record().unknown += 1,
                    ErrorKind::Lost | ErrorKind::Unavailable => {}
                    _ => return self.record().violations.push(error.to_string()),
                },
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn increment(&self, client: &Client) -> rollkeep::Result<()> {
        let guard = client.lock("/lock").acquire().await?;
        self.record().enter(&guard);
        let write = async {
            let counter = client.get_json("/counter").await?.unwrap_or(0u64);
            client
                .commit(
                    Transaction::new().fenced(guard.fence()).put_json("/counter", &(counter + 1)),
                )
                .await
        };
        let result = write.await;
        self.record().holder.take_if(|(token, _)| *token == guard.token());
        result.map(drop)
    }
}

impl Record {
    fn enter(&mut self, guard: &LockGuard) {
        let token = guard.token();
        if let Some((other, _)) =
            self.holder.replace((token, guard.reenter())).filter(|(_, it)| it.is_held())
        {
            self.violations.push(format!("tokens {other} and {token} held at once"));
        }
        if let Some(last) = self.last_token.replace(token).filter(|last| *last >= token) {
            self.violations.push(format!("token {token} came after {last}"));
        }
    }
}

impl Node {
    pub async fn leave(self) -> Result<()> {
        self.stop.cancel();
        self.counting.await?;
        self.member.leave().await?;
        Ok(self.client.close().await?)
    }
}
