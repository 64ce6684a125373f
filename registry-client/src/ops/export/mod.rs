//! Persistent entries as a JSON Lines file, and back.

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
    /// Exports the persistent entries at and below a key, as the lines of a file that [`Import`]
    /// reads. The lines have no line ends. Ephemeral keys and keys with a time to live are left out.
    ///
    /// Like [`scan`](Self::scan), it streams the entries in any order, and is not a snapshot. The
    /// last line marks the file as complete.
    ///
    /// # Cancel safety
    ///
    /// The stream can be dropped at any time. Dropping a call of `next` loses no line.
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
