//! The Rust programs that `speed` measures, each in a process of its own.
//!
//! They speak the same lines as the peers in `peers/`. To `WORKLOAD DIRECTORY MILLISECONDS` a
//! subject opens its sessions, prepares its keys and says `ready`. To the next line it runs, closes
//! the sessions, and answers with a `NANOSECONDS:COUNT` for each time that operations took.

#[cfg(feature = "etcd")]
mod etcd;
mod upsert;
mod zookeeper;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use rollkeep::Client;
use rollkeep_workloads::{BenchClient, Benchmark, Workload};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use crate::stores;

#[derive(Clone, Copy, ValueEnum)]
pub enum Driver {
    Rollkeep,
    Upsert,
    ZookeeperClient,
    #[cfg(feature = "etcd")]
    EtcdClient,
}

pub async fn serve(driver: Driver, url: &str) -> Result<()> {
    let mut input = BufReader::new(stdin()).lines();
    while let Some(request) = input.next_line().await? {
        let [workload, directory, window] = request.split(' ').collect::<Vec<_>>()[..] else {
            bail!("`{request}` is no request");
        };
        let workload = workload.parse()?;
        let sessions = connect_all(driver, url, workload).await?;
        let benchmark = Benchmark::prepare(workload, directory, &sessions).await?;
        println!("ready");
        input.next_line().await?;
        let sample = benchmark.run(Duration::from_millis(window.parse()?)).await?;
        try_join_all(sessions.iter().map(|session| session.close())).await?;
        let times = sample.times().map(|(time, count)| format!("{}:{count}", time.as_nanos()));
        println!("{}", times.collect::<Vec<_>>().join(" "));
    }
    Ok(())
}

pub async fn connect_all(
    driver: Driver,
    url: &str,
    workload: Workload,
) -> Result<Vec<Arc<dyn BenchClient>>> {
    let connect = async |_| {
        let session: Arc<dyn BenchClient> = match driver {
            Driver::Rollkeep => Arc::new(Client::connect(stores::config(url)).await?),
            Driver::Upsert => Arc::new(upsert::Upsert::new(url)),
            Driver::ZookeeperClient => Arc::new(zookeeper::Bare::connect(url).await?),
            #[cfg(feature = "etcd")]
            Driver::EtcdClient => Arc::new(etcd::Bare::connect(url).await?),
        };
        Ok(session)
    };
    stream::iter(0..workload.sessions()).map(connect).buffered(4).try_collect().await
}
