//! Reading the changes that a store still remembers.

use futures::{Stream, StreamExt, TryStreamExt};
use rollkeep_api::{HistoryPage, HistoryPages, IntoKey, Result, Scope, Since};

use crate::{
    Client,
    session::{Access, Attempt},
};

impl Client {
    /// The past changes of a key, its descendants or both, in commit order. The stream ends with
    /// the changes that were made before it was first polled.
    ///
    /// A store forgets old changes. If some that were asked for may be missing, the next page has
    /// [`follows_gap`](HistoryPage::follows_gap) set. Only such a page can be empty.
    ///
    /// The first item is an error of the kind [`Unsupported`](crate::ErrorKind::Unsupported) if the
    /// store keeps no history, as ZooKeeper does not, or if it keeps no times and `since` is a
    /// time, as on etcd. A failure after the first page is not retried, and ends the stream.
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
        let (client, key) = (self.clone(), key.into_key());
        let start =
            move |attempt: Attempt, key| next_page(attempt.history(&key, scope, since).boxed());
        Box::pin(async_stream::try_stream! {
            let key = client.context("history", None, key)?;
            let mut next = client.read("history", &key, start).await?;
            while let Some((page, rest)) = next {
                yield page;
                let read = client.manager.in_task(Access::Read, next_page(rest)).await;
                next = client.context("history", Some(&key), read)?;
            }
        })
    }
}

/// The next page of a history, and the pages after it.
async fn next_page(
    mut pages: HistoryPages<'static>,
) -> Result<Option<(HistoryPage, HistoryPages<'static>)>> {
    Ok(pages.try_next().await?.map(|page| (page, pages)))
}
