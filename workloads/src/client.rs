use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use rollkeep::{Bytes, Client, Event, Scope, api::async_trait};

/// The value that the workloads write.
pub const VALUE: [u8; 100] = [b'x'; 100];

/// The successive values of a key.
pub type ValueStream = BoxStream<'static, Result<Bytes>>;

/// A client to measure, with one session: Rollkeep's, or one that Rollkeep is compared with.
#[async_trait]
pub trait BenchClient: Send + Sync {
    /// Makes sure that the key exists.
    async fn prepare(&self, key: &str) -> Result<()> {
        self.put(key, &VALUE).await
    }

    /// Reads a key that exists.
    async fn get(&self, key: &str) -> Result<Bytes>;

    /// Writes a key that was prepared.
    async fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Subscribes to the key's future values. The current value may come first.
    async fn watch_values(&self, _key: &str) -> Result<ValueStream> {
        bail!("this peer has no subscriptions")
    }

    /// Waits for a lock, and releases it.
    async fn lock_and_release(&self, _key: &str) -> Result<()> {
        bail!("this peer has no locks")
    }

    /// Ends the session, if dropping the client does not do that.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl BenchClient for Client {
    async fn get(&self, key: &str) -> Result<Bytes> {
        Ok(Client::get(self, key).await?.with_context(|| format!("{key} has gone"))?.value)
    }

    async fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        Client::put(self, key, value).await?;
        Ok(())
    }

    async fn watch_values(&self, key: &str) -> Result<ValueStream> {
        let value = |event: Event| ready(Ok(event.entry().map(|entry| entry.value.clone())));
        Ok(self.subscribe(key, Scope::Key).await?.try_filter_map(value).err_into().boxed())
    }

    async fn lock_and_release(&self, key: &str) -> Result<()> {
        Ok(self.lock(key).acquire().await?.release().await?)
    }

    async fn close(&self) -> Result<()> {
        Ok(Client::close(self).await?)
    }
}
