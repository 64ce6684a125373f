//! Keys that the store removes after a time to live.

use std::time::Duration;

use rollkeep_api::{IntoKey, Result, Version};

use crate::{Client, Transaction};

impl Client {
    /// Sets a value that the store removes after `ttl`, and returns its version.
    ///
    /// The key outlives this client. It is never removed early, and subscribers hear its removal.
    /// Calling this again replaces both the value and the time to live. The key replaces a
    /// persistent or ephemeral key of the same name, and it can have no keys below it.
    ///
    /// `ttl` is from [1 second](crate::limits::SHORTEST_TTL) to
    /// [365 days](crate::limits::LONGEST_TTL). A store that has no such keys fails the call as
    /// [`Unsupported`](crate::ErrorKind::Unsupported).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// client.put_with_ttl("/flags/maintenance", "on", Duration::from_secs(600)).await?;
    /// assert!(client.time_to_live("/flags/maintenance").await?.is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the write may or may not be applied. It is never applied after a
    /// later write of this client.
    pub async fn put_with_ttl(
        &self,
        key: impl IntoKey,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Version> {
        self.commit_as("put", Transaction::new().put_with_ttl(key, value, ttl)).await
    }

    /// How long a key has left to live. Returns `None` if the key is absent or has no time to live.
    ///
    /// It is zero for a key whose time is over and that the store has not removed yet. Some stores
    /// count in whole seconds.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn time_to_live(&self, key: impl IntoKey) -> Result<Option<Duration>> {
        self.read("time-to-live", key, |attempt, key| async move {
            if key.is_root() { Ok(None) } else { attempt.time_to_live(&key).await }
        })
        .await
    }
}
