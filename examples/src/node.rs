//! A process that is a member of a cluster.

use std::{fmt::Display, time::Duration};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use futures::{StreamExt, stream::select};
use rollkeep::{
    Client, Key, Transaction,
    group::{Departure, Failover, Group, GroupEvent, Loss, Member},
    load::{LoadMeter, LoadReport, Usage},
};

/// How often a node publishes its load.
const REFRESH: Duration = Duration::from_secs(1);
/// How long a node that has lost its session is given to come back.
const GRACE: Duration = Duration::from_secs(1);

/// What a node does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Role {
    /// Hands out work, and takes over the work of dead nodes.
    Master,
    /// Does the work.
    Worker,
}

impl Role {
    /// The group of all nodes with this role, in the cluster below `root`.
    pub fn group(self, client: &Client, root: &Key) -> rollkeep::Result<Group<LoadReport>> {
        client.group(root.join(if self == Self::Master { "masters" } else { "workers" })?)
    }
}

/// A node's command line.
#[derive(Debug, Args)]
pub struct NodeOptions {
    role: Role,
    /// A name that no other node has
    name: String,
    /// The registry's URL, or a configuration file
    store: String,
    /// The key that the cluster is kept below
    #[arg(long, default_value = "/cluster")]
    root: Key,
    /// For a demonstration: use a short session timeout, and stop when standard input is closed
    #[arg(long, hide = true)]
    staged: bool,
}

/// One master or worker.
#[derive(Debug)]
pub struct Node {
    /// The node's client.
    pub client: Client,
    /// The key that the cluster is kept below.
    pub root: Key,
    /// What it does.
    pub role: Role,
    name: String,
}

impl Node {
    /// Connects, and does `work` until the process is told to stop.
    pub async fn run(
        options: NodeOptions,
        work: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let NodeOptions { role, name, store, root, staged } = options;
        tracing_subscriber::fmt()
            .with_env_filter("rollkeep=warn")
            .with_ansi(false)
            .without_time()
            .init();
        let mut config = crate::config(&store).set("client-name", &name);
        if staged {
            config = config.set("session-timeout", "3s").set("heartbeat-refresh-interval", "1s");
        }
        let node = Self { client: Client::connect(config).await?, root, role, name };
        let result = tokio::select! {
            result = work(&node) => result,
            result = tokio::signal::ctrl_c() => result.map_err(Into::into),
            () = end_of_input(), if staged => Ok(()),
        };
        node.client.close().await?;
        result
    }

    /// Prints a line, after the node's name.
    pub fn say(&self, line: impl Display) {
        println!("{}: {line}", self.name);
    }

    /// The group of all nodes with this role.
    pub fn group(&self, role: Role) -> rollkeep::Result<Group<LoadReport>> {
        role.group(&self.client, &self.root)
    }

    /// Joins its group, publishes its load and does `work`. A node that finds that it was failed
    /// over, as after a long pause, drops the work and starts again as a new incarnation.
    ///
    /// `task_pool` says how full the node is, from 0 to 1.
    pub async fn serve(
        &self,
        task_pool: impl Fn() -> f64 + Clone + Send + 'static,
        work: impl AsyncFn(&Member<LoadReport>) -> Result<()>,
    ) -> Result<()> {
        loop {
            // The nodes share one machine, so a high CPU or memory load would make all of them
            // busy at once. A threshold above 1 is never reached.
            let mut meter = LoadMeter::new()?.with_thresholds(Usage::new(2.0, 2.0, 1.0));
            let mut member = self.group(self.role)?.join(&self.name, &meter.report(0.0)).await?;
            let task_pool = task_pool.clone();
            member.refresh_every(REFRESH, move || meter.report(task_pool()));
            self.say("joined");
            tokio::select! {
                result = work(&member) => return result,
                loss = member.lost() => match loss {
                    Loss::FailedOver => self.say("I was failed over, so I join again"),
                    _ => bail!("{} is out of the cluster: {loss:?}", self.name),
                },
            }
        }
    }

    /// Prints each node that joins or leaves. Every master gets all of these events.
    pub async fn watch_the_cluster(&self) -> Result<()> {
        let masters = self.group(Role::Master)?.events().await?;
        let mut events = select(masters, self.group(Role::Worker)?.events().await?);
        while let Some(event) = events.next().await {
            match event? {
                GroupEvent::Joined { peer, .. } => self.say(format!("{} is up", peer.name)),
                GroupEvent::Left { peer, departure: Departure::Clean, .. } => {
                    self.say(format!("{} has left", peer.name))
                }
                GroupEvent::Left { peer, departure: Departure::Crash, .. } => {
                    self.say(format!("{} is gone", peer.name))
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes over the work of dead nodes with this role. Only one survivor gets each dead node.
    ///
    /// `take_over` may run more than once for a node. The alert is written exactly once.
    pub async fn fail_over(
        &self,
        role: Role,
        take_over: impl AsyncFn(&Failover<LoadReport>) -> rollkeep::Result<()>,
    ) -> Result<()> {
        let mut failovers = self.group(role)?.failovers(GRACE).await?;
        loop {
            let dead = failovers.next().await?;
            let alert = self.root.join(&format!("alerts/{}", dead.incarnation()))?;
            let done = async {
                take_over(&dead).await?;
                dead.complete(Transaction::new().put(alert, dead.name())).await
            };
            match done.await {
                Ok(()) => self.say(format!("ALERT: {} died, and I failed it over", dead.name())),
                // Dropping the failover offers it to the survivors again.
                Err(error) => self.say(format!("the failover of {} stopped: {error}", dead.name())),
            }
        }
    }
}

/// Waits until standard input is closed. It reads on its own thread, because a read through tokio
/// would keep the runtime from shutting down.
async fn end_of_input() {
    let (ended, end) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        ended.send(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()))
    });
    let _ = end.await;
}
