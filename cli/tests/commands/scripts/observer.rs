//! A Rust program that follows the group `/web` in a shell's namespace.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use rollkeep::{
    Client, Config, Transaction,
    group::{Group, GroupEvent},
};
use rollkeep_conformance::proxy::Proxy;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{Shell, shell::TIMEOUT};

pub struct Observer {
    pub group: Group<Value>,
    events: BoxStream<'static, rollkeep::Result<GroupEvent<Value>>>,
    client: Client,
    runtime: Runtime,
}

impl Observer {
    pub fn start(shell: &Shell) -> Result<Self> {
        let runtime = Runtime::new()?;
        let config = Config::from(shell.server.url()).without_environment();
        let (client, group, events) = runtime.block_on(async {
            let client = Client::connect(config.set("namespace", shell.namespace())).await?;
            let group = client.group("/web")?;
            let events = group.events().await?.boxed();
            anyhow::Ok((client, group, events))
        })?;
        Ok(Self { group, events, client, runtime })
    }

    pub fn run<T>(&self, work: impl Future<Output = rollkeep::Result<T>>) -> Result<T> {
        Ok(self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await })??)
    }

    /// Starts a link to the store that can be cut, and returns it with the URL that uses it. The
    /// observer itself does not use it.
    pub fn start_proxy(&self, shell: &Shell) -> Result<(Proxy, String)> {
        let store = shell.server.setup().address().to_string();
        let proxy = self.runtime.block_on(Proxy::start(store))?;
        let url = shell.server.url_at(proxy.address());
        Ok((proxy, url))
    }

    /// Fails a crashed member over, and returns its name.
    pub fn fail_one_over(&self) -> Result<String> {
        self.run(async {
            let mut failovers = self.group.failovers(Duration::from_millis(100)).await?;
            let crashed = failovers.next().await?;
            let name = crashed.name().to_owned();
            crashed.complete(Transaction::new()).await.map(|_| name)
        })
    }

    /// Checks the next change, which is written as `joined NAME METADATA` or `left NAME DEPARTURE`.
    pub fn sees(&mut self, expected: &str) -> Result<()> {
        let seen = loop {
            let next = async { tokio::time::timeout(TIMEOUT, self.events.try_next()).await };
            let next = self.runtime.block_on(next).with_context(|| format!("no `{expected}`"))?;
            match next?.context("the events have ended")? {
                GroupEvent::Synced => {}
                GroupEvent::Joined { peer, .. } => {
                    break format!("joined {} {}", peer.name, peer.metadata);
                }
                GroupEvent::Left { peer, departure, .. } => {
                    break format!("left {} {departure:?}", peer.name);
                }
                other => break format!("{other:?}"),
            }
        };
        ensure!(seen == expected, "saw `{seen}`, not `{expected}`");
        Ok(())
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        let close =
            async { tokio::time::timeout(Duration::from_secs(10), self.client.close()).await };
        let _ = self.runtime.block_on(close);
    }
}
