use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use rollkeep::{Bytes, Client, Event, Scope, api::async_trait};

/// What the workloads write.
pub const VALUE: [u8; 100] = [b'x'; 100];

/// The values that a key takes.
pub type Values = BoxStream<'static, Result<Bytes>>;

/// A connection of Rollkeep, or of something that it is compared with.
#[async_trait]
pub trait Session: Send + Sync {
    /// Makes sure that the key exists.
    async fn prepare(&self, key: &str) -> Result<()> {
        self.put(key, &VALUE).await
    }

    /// Reads a key that exists.
    async fn get(&self, key: &str) -> Result<Bytes>;

    /// Writes a key that was prepared.
    async fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// The key's later values. The present one may come first.
    async fn follow(&self, _key: &str) -> Result<Values> {
        bail!("this peer has no subscriptions")
    }

    /// Waits for a lock, and releases it.
    async fn lock_and_release(&self, _key: &str) -> Result<()> {
        bail!("this peer has no locks")
    }

    /// Ends the session, where dropping it does not.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Session for Client {
    async fn get(&self, key: &str) -> Result<Bytes> {
        Ok(Client::get(self, key).await?.with_context(|| format!("{key} has gone"))?.value)
    }

    async fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        Client::put(self, key, value).await?;
        Ok(())
    }

    async fn follow(&self, key: &str) -> Result<Values> {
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
