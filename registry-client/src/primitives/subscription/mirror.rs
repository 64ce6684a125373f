//! A local copy of a subtree.

use rollkeep_api::{Entry, Error, Event, IntoKey, Result, Scope};

use super::LocalCopy;
use crate::{Client, session::Snapshot};

/// A local copy of a key and all below it, kept current in the background.
///
/// Reading it makes no call to the store. It can be slightly behind the store. While changes cannot
/// reach it, it keeps its content, and [`stale_reason`](Self::stale_reason) says why. Clones share
/// the copy.
///
/// Each entry is one that the store really had. But the copy is updated key by key, so it can show
/// some of a transaction's writes before the others. Keep values that must change together in one
/// key.
#[derive(Debug, Clone)]
pub struct Mirror(LocalCopy<Snapshot>);

impl Client {
    /// Mirrors a key and all below it. It returns once the copy is complete.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// let mut settings = client.mirror("/settings").await?;
    /// client.put("/settings/mode", "fast").await?;
    /// settings.changed().await?;
    /// assert_eq!(settings.get("/settings/mode").unwrap().value, "fast");
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the call ends the watch that it may have opened.
    pub async fn mirror(&self, key: impl IntoKey) -> Result<Mirror> {
        let apply = |entries: &mut Snapshot, event| match event {
            Event::Added { entry, .. } | Event::Updated { entry, .. } => {
                entries.insert(entry.key.clone(), entry);
            }
            Event::Removed { entry, .. } => drop(entries.remove(&entry.key)),
            _ => {}
        };
        Ok(Mirror(LocalCopy::start(self, key, Scope::Tree, Snapshot::new(), apply).await?))
    }
}

impl Mirror {
    /// Returns a key's entry. Give the full key, such as `/settings/mode`. Returns `None` if the
    /// key is absent or invalid.
    pub fn get(&self, key: impl IntoKey) -> Option<Entry> {
        let key = key.into_key().ok()?;
        self.0.read(|entries| entries.get(&key).cloned())
    }

    /// All entries, sorted by key.
    pub fn entries(&self) -> Vec<Entry> {
        self.0.read(|entries| entries.values().cloned().collect())
    }

    /// Returns the reason why the copy may be out of date, or `None` if changes are arriving from
    /// the store.
    ///
    /// The cause is either that the client is not connected, or that the store has ended or
    /// refused the watch. The client keeps trying, and the copy catches up by itself.
    pub fn stale_reason(&self) -> Option<Error> {
        self.0.stale_reason()
    }

    /// Completes as soon as there is a [`stale_reason`](Self::stale_reason), and returns it.
    ///
    /// # Cancel safety
    ///
    /// The future only waits. If the copy was stale earlier and has caught up since, a new future
    /// does not report that.
    pub fn stale(&self) -> impl Future<Output = Error> + Send + use<> {
        self.0.clone().stale()
    }

    /// Waits until the entries have changed since the last wait, or since the copy was made.
    /// Fails once the client has ended.
    ///
    /// # Cancel safety
    ///
    /// A dropped call misses no change.
    pub async fn changed(&mut self) -> Result<()> {
        self.0.content_changed().await
    }
}
