//! `zookeeper-client` with nothing on top.

use anyhow::Result;
use futures::{StreamExt, stream};
use rollkeep::{Bytes, api::async_trait};
use rollkeep_workloads::{BenchClient, VALUE, ValueStream};
use zookeeper_client::{Acls, AddWatchMode, Client, CreateMode, LockOptions, LockPrefix};

pub struct Bare(Client);

impl Bare {
    pub async fn connect(url: &str) -> Result<Self> {
        Ok(Self(Client::connect(url.trim_start_matches("zookeeper://")).await?))
    }
}

#[async_trait]
impl BenchClient for Bare {
    async fn prepare(&self, key: &str) -> Result<()> {
        self.0.mkdir(key, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
        self.put(key, &VALUE).await
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        Ok(self.0.get_data(key).await?.0.into())
    }

    async fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.set_data(key, value, None).await?;
        Ok(())
    }

    async fn watch_values(&self, key: &str) -> Result<ValueStream> {
        let watcher = self.0.watch(key, AddWatchMode::Persistent).await?;
        let values =
            stream::try_unfold((watcher, self.0.clone()), async |(mut watcher, client)| {
                let (value, _) = client.get_data(&watcher.changed().await.path).await?;
                Ok(Some((value.into(), (watcher, client))))
            });
        Ok(values.boxed())
    }

    async fn lock_and_release(&self, key: &str) -> Result<()> {
        let parents = CreateMode::Persistent.with_acls(Acls::anyone_all());
        let options = LockOptions::new(Acls::anyone_all()).with_ancestor_options(parents)?;
        let lock = self.0.lock(LockPrefix::new_curator(key, "lock-")?, b"", options).await?;
        self.0.delete(lock.lock_path(), None).await?;
        // Dropping it would send a second delete.
        std::mem::forget(lock);
        Ok(())
    }
}
