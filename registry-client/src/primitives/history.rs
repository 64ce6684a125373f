//! Reading the changes that a store still remembers.

use futures::{Stream, StreamExt};
use rollkeep_api::{HistoryPage, IntoKey, Key, Result, Scope, Since};

use crate::{Client, session::Attempt};

impl Client {
    /// Reads the past changes of a key, its descendants or both, in commit order. The stream ends
    /// with the changes that were made before it was first polled.
    ///
    /// A store forgets old changes. If some that were asked for may be missing, the next page has
    /// [`follows_gap`](HistoryPage::follows_gap) set. Only such a page can be empty.
    ///
    /// The first item is an error of the kind [`Unsupported`](crate::ErrorKind::Unsupported) in two
    /// cases: the store keeps no history (ZooKeeper and `memory:`), or `since` is [`Since::Ago`]
    /// and the store does not record times (etcd). A failure after the first page is not retried,
    /// and ends the stream.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// use futures::TryStreamExt;
    /// use rollkeep::{Scope, Since};
    ///
    /// # async fn show(client: rollkeep::Client) -> rollkeep::Result<()> {
    /// let mut pages = client.history("/jobs", Scope::Tree, Since::Ago(Duration::from_secs(600)));
    /// while let Some(page) = pages.try_next().await? {
    ///     for change in page.changes {
    ///         println!("{} changed at version {}", change.key, change.version);
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// The stream can be dropped at any time. Dropping a call of `next` loses no page.
    pub fn history<K: IntoKey>(
        &self,
        key: K,
        scope: Scope,
        since: Since,
    ) -> impl Stream<Item = Result<HistoryPage>> + Send + Unpin + use<K> {
        let open = move |attempt: &Attempt, key: &Key| attempt.history(key, scope, since).boxed();
        self.clone().read_pages("history", key.into_key(), open)
    }
}
