//! Reads a stream of pages from the store, one page at a time.

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use rollkeep_api::{Key, Result};

use crate::{
    Client,
    session::{Attempt, CallKind},
};

type PageStream<P> = BoxStream<'static, Result<P>>;

impl Client {
    /// Yields the pages of the stream that `open` returns. Each page is read in a task, and only
    /// when the caller asks for it.
    ///
    /// Reading the first page is retried. After that a failure ends the stream, because starting
    /// again would repeat pages.
    pub(super) fn read_pages<P: Send + 'static>(
        self,
        operation: &'static str,
        key: Result<Key>,
        open: impl Fn(&Attempt, &Key) -> PageStream<P> + Send + 'static,
    ) -> PageStream<P> {
        let first_page = move |attempt, key| next_page(open(&attempt, &key));
        async_stream::try_stream! {
            let key = self.context(operation, None, key)?;
            let mut next = self.read(operation, &key, first_page).await?;
            while let Some((page, rest)) = next {
                yield page;
                let read = self.manager.in_task(CallKind::Read, next_page(rest)).await;
                next = self.context(operation, Some(&key), read)?;
            }
        }
        .boxed()
    }
}

/// Returns the next page, and the stream of the pages after it.
async fn next_page<P>(mut pages: PageStream<P>) -> Result<Option<(P, PageStream<P>)>> {
    Ok(pages.try_next().await?.map(|page| (page, pages)))
}
