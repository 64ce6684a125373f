//! Saves persistent entries to a JSON Lines file, and loads such a file into a store.
//!
//! [`Client::export`] produces the lines, and [`Import`] loads them.

mod format;
mod import;
mod index;
mod reader;
mod source;

use futures::Stream;
use rollkeep_api::{Bytes, Entry, IntoKey, Result};

use self::format::{FORMAT, Header, Line};
pub use self::import::{Import, ImportPlan, Progress, RefusedEntry};
use crate::{Client, input::to_json};

impl Client {
    /// Exports a key and all keys below it, as the lines of a file that [`Import`] can load. Write
    /// a newline after each line. Ephemeral keys and keys with a time to live are left out.
    ///
    /// As with [`scan`](Self::scan), the entries come in any order, and they are not a snapshot of
    /// one moment. The last line marks the file as complete.
    ///
    /// # Cancel safety
    ///
    /// The stream can be dropped at any time. If a call of its `next` is dropped, no line is
    /// missed.
    pub fn export<K: IntoKey>(
        &self,
        key: K,
    ) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + use<K> {
        let (client, key) = (self.clone(), key.into_key());
        Box::pin(async_stream::try_stream! {
            let key = key?;
            let top = client.get(&key).await?;
            yield to_json(&Header { rollkeep_export: FORMAT })?;
            for await entry in futures::StreamExt::chain(futures::stream::iter(top.map(Ok)), client.scan(key)) {
                let entry: Entry = entry?;
                if !entry.is_ephemeral() {
                    yield to_json(&Line::entry(&entry))?;
                }
            }
            yield to_json(&Line::end(client.latest_version().await?))?;
        })
    }
}
