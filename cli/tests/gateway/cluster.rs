//! Gateways that share a store.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use rollkeep::{Client, Config};
use rollkeep_conformance::proxy::Proxy;
use rollkeep_test_servers::{Port, soon, until, zookeeper_status};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{
    process::{Process, rollkeep},
    site::Site,
    wire::{Connection, Reply, Request},
};

/// For a test without a takeover, so that a busy machine causes none.
pub const STEADY: [&str; 2] = ["--set", "session-timeout=60s"];
/// The shortest session that a store gives a gateway.
pub const QUICK_TAKEOVER: [&str; 2] = ["--set", "session-timeout=3s"];
/// A few writes are enough for a checkpoint.
pub const FREQUENT_CHECKPOINTS: [&str; 2] = ["--checkpoint-after-bytes", "20000"];
const ELECTION: &str = "/gateway/leader";

pub struct Cluster {
    pub gateways: Vec<Gateway>,
    store_url: String,
}

pub struct Gateway {
    pub process: Process,
    port: Port,
}

impl Cluster {
    /// Starts this many gateways, and waits until one serves and the others stand by.
    pub async fn start(site: &Site, count: usize, flags: &[[&str; 2]]) -> Result<Self> {
        Self::start_at(site, &vec![site.url(); count], flags).await
    }

    /// Like [`start`](Self::start). Each gateway reaches the store through the proxy of its index.
    pub async fn start_behind_proxies(
        site: &Site,
        count: usize,
        flags: &[[&str; 2]],
    ) -> Result<(Self, Vec<Proxy>)> {
        let routes = try_join_all((0..count).map(|_| site.proxy())).await?;
        let (proxies, urls): (_, Vec<_>) = routes.into_iter().unzip();
        Ok((Self::start_at(site, &urls, flags).await?, proxies))
    }

    async fn start_at(site: &Site, urls: &[String], flags: &[[&str; 2]]) -> Result<Self> {
        let mut cluster = Self { gateways: Vec::new(), store_url: site.url() };
        for (number, url) in urls.iter().enumerate() {
            let (port, mut command) = (Port::free()?, rollkeep(site));
            command.args(["--url", url, "serve", "--listen", &port.address().to_string()]);
            command.args(flags.as_flattened());
            let process = Process::start(site, format!("gateway-{number}"), command)?;
            cluster.gateways.push(Gateway { process, port });
        }
        cluster.settle().await?;
        Ok(cluster)
    }

    pub fn connect_string(&self) -> String {
        let addresses: Vec<_> = self.gateways.iter().map(|it| it.address().to_string()).collect();
        addresses.join(",")
    }

    /// Waits until every gateway stands for election and one serves, and gives that one's index.
    pub async fn settle(&mut self) -> Result<usize> {
        self.serving().await?;
        let store = Client::connect(Config::from(&*self.store_url).without_environment()).await?;
        until("every gateway's place in the election", async || {
            self.gateways.iter_mut().try_for_each(|it| it.process.check_running())?;
            Ok(store.lock(ELECTION).queue().await?.len() == self.gateways.len())
        })
        .await?;
        store.close().await?;
        self.serving().await
    }

    /// Waits until a gateway serves, and gives its index. All must be running.
    pub async fn serving(&mut self) -> Result<usize> {
        self.serving_except(None).await
    }

    /// Waits until another gateway serves than the one that has failed, and gives its index.
    pub async fn successor_of(&mut self, failed: usize) -> Result<usize> {
        self.serving_except(Some(failed)).await
    }

    /// Makes a request in a new session. It is repeated after a lost connection.
    pub async fn call(&mut self, request: Request<'_>) -> Result<Reply> {
        let repeat = async {
            loop {
                let serving = self.serving().await?;
                if let Some(reply) = self.gateways[serving].call(request).await? {
                    return Ok(reply);
                }
                sleep(Duration::from_millis(20)).await;
            }
        };
        soon("an answer", repeat).await?
    }

    async fn serving_except(&mut self, failed: Option<usize>) -> Result<usize> {
        let mut serving = None;
        until("a gateway to serve", async || {
            for (index, gateway) in self.gateways.iter_mut().enumerate() {
                if Some(index) != failed && gateway.is_serving().await? {
                    serving = Some(index);
                }
            }
            Ok(serving.is_some())
        })
        .await?;
        serving.context("no gateway serves")
    }
}

impl Gateway {
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Fails if the process has ended.
    async fn is_serving(&mut self) -> Result<bool> {
        self.process.check_running()?;
        let address = self.address();
        let status = spawn_blocking(move || zookeeper_status(address)).await?;
        Ok(status.is_ok_and(|it| it.contains("Mode:")))
    }

    async fn call(&self, request: Request<'_>) -> Result<Option<Reply>> {
        let Some(mut connection) = Connection::open(self.address(), None).await? else {
            return Ok(None);
        };
        let reply = connection.call(request).await?;
        connection.call(Request::Close).await?;
        Ok(reply)
    }
}
