//! A Rust program that follows the group `/web` in a shell's namespace.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use rollkeep::{
    Client, Config,
    group::{Group, GroupEvent},
};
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
