//! `etcd-client` with nothing on top.

use anyhow::{Context, Result};
use etcd_client::{Client, LockOptions, WatchResponse};
use futures::{StreamExt, TryStreamExt};
use rollkeep::{Bytes, api::async_trait};
use rollkeep_workloads::{BenchClient, ValueStream};

/// Longer than any measurement, so the lease needs no renewing.
const LEASE_SECONDS: i64 = 600;

pub struct Bare {
    client: Client,
    lease: i64,
}

impl Bare {
    pub async fn connect(url: &str) -> Result<Self> {
        let mut client = Client::connect([url.replace("etcd://", "http://")], None).await?;
        let lease = client.lease_grant(LEASE_SECONDS, None).await?.id();
        Ok(Self { client, lease })
    }
}

#[async_trait]
impl BenchClient for Bare {
    async fn get(&self, key: &str) -> Result<Bytes> {
        let found = self.client.kv_client().get(key, None).await?;
        Ok(Bytes::copy_from_slice(found.kvs().first().context("no such key")?.value()))
    }

    async fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.client.kv_client().put(key, value, None).await?;
        Ok(())
    }

    async fn watch_values(&self, key: &str) -> Result<ValueStream> {
        let mut responses = self.client.watch_client().watch(key, None).await?;
        responses.message().await?.filter(WatchResponse::created).context("no watch")?;
        let last_value = |response: WatchResponse| {
            let last = response.events().last().and_then(|event| event.kv());
            Bytes::copy_from_slice(last.map_or(&[], |pair| pair.value()))
        };
        Ok(responses.map_ok(last_value).err_into().boxed())
    }

    async fn lock_and_release(&self, key: &str) -> Result<()> {
        let mut locks = self.client.lock_client();
        let held = locks.lock(key, Some(LockOptions::new().with_lease(self.lease))).await?;
        locks.unlock(held.key()).await?;
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.client.lease_client().revoke(self.lease).await?;
        Ok(())
    }
}
