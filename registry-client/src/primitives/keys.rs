//! Reading and writing keys.

use futures::{Stream, StreamExt, TryStreamExt, stream};
use rollkeep_api::{Depth, Entry, ErrorKind, IntoKey, Key, Result, Version};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Client, Transaction, input, reserved,
    session::{Attempt, CallKind},
};

/// How often `delete_tree` starts over when others keep adding keys to the tree.
const DELETE_PASSES: usize = 10;

impl Client {
    /// Reads a key. Returns `None` if the key has no value, even if there are keys below it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// client.put("/settings/mode", "fast").await?;
    /// assert_eq!(client.get("/settings/mode").await?.unwrap().text()?, "fast");
    /// assert_eq!(client.get("/settings").await?, None);
    /// assert_eq!(client.children("/settings").await?, ["mode"]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn get(&self, key: impl IntoKey) -> Result<Option<Entry>> {
        self.read("get", key, |attempt, key| async move {
            if key.is_root() { Ok(None) } else { attempt.get(&key).await }
        })
        .await
    }

    /// Reads a key's value as JSON.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn get_json<T: DeserializeOwned>(&self, key: impl IntoKey) -> Result<Option<T>> {
        Ok(self.get_json_with_version(key).await?.map(|(value, _)| value))
    }

    /// Reads a key's value as JSON, together with the version that a conditional write needs.
    ///
    /// ```
    /// # use rollkeep::Transaction;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// client.put_json("/count", &1).await?;
    /// if let Some((count, version)) = client.get_json_with_version::<u32>("/count").await? {
    ///     let unchanged = Transaction::new().if_version("/count", version);
    ///     client.commit(unchanged.put_json("/count", &(count + 1))).await?;
    /// }
    /// assert_eq!(client.get_json("/count").await?, Some(2));
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn get_json_with_version<T: DeserializeOwned>(
        &self,
        key: impl IntoKey,
    ) -> Result<Option<(T, Version)>> {
        let decode = |entry: Entry| Ok((entry.json()?, entry.version));
        let decoded = self.get(key).await?.map(decode).transpose();
        self.context("get", None, decoded)
    }

    /// Whether the key has a value. Keys below it do not count.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn exists(&self, key: impl IntoKey) -> Result<bool> {
        Ok(self.get(key).await?.is_some())
    }

    /// The names directly below a key, sorted. A name is included if it has a value or any key
    /// below it.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn children(&self, key: impl IntoKey) -> Result<Vec<String>> {
        self.read("children", key, |attempt, key| async move { attempt.children(&key).await }).await
    }

    /// Every entry below a key, at any depth, sorted by key.
    ///
    /// It is read in pages, so a key that changes meanwhile may be seen before or after the
    /// change. For a consistent view, [`subscribe`](Self::subscribe).
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn list(&self, key: impl IntoKey) -> Result<Vec<Entry>> {
        let list = |attempt: Attempt, key| async move { attempt.list(&key, Depth::All).await };
        let mut entries = self.read("list", key, list).await?;
        entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(entries)
    }

    /// Like [`list`](Self::list), but in any order and without holding all entries in memory.
    ///
    /// A failure after the first entry is not retried, and ends the stream.
    ///
    /// # Cancel safety
    ///
    /// The stream can be dropped at any time. Dropping a call of `next` loses no entry.
    pub fn scan<K: IntoKey>(
        &self,
        key: K,
    ) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<K> {
        let open = |attempt: &Attempt, key: &Key| attempt.pages(key, Depth::All).boxed();
        let pages = self.clone().read_pages("scan", key.into_key(), open);
        pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten()
    }

    /// Sets a value, and returns its version. An existing key keeps its owner; a new one is
    /// persistent.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the key may or may not be written. That never happens after a later
    /// write of this client.
    pub async fn put(&self, key: impl IntoKey, value: impl AsRef<[u8]>) -> Result<Version> {
        self.commit_as("put", Transaction::new().put(key, value)).await
    }

    /// Sets a value, as JSON.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the key may or may not be written. That never happens after a later
    /// write of this client.
    pub async fn put_json(
        &self,
        key: impl IntoKey,
        value: &(impl Serialize + ?Sized),
    ) -> Result<Version> {
        self.commit_as("put", Transaction::new().put_json(key, value)).await
    }

    /// Puts a new key. Fails as [`ConditionFailed`](ErrorKind::ConditionFailed) if it exists.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the key may or may not be created. That never happens after a later
    /// write of this client.
    pub async fn create(&self, key: impl IntoKey, value: impl AsRef<[u8]>) -> Result<Version> {
        let key = self.context("create", None, key.into_key())?;
        self.commit_as("create", Transaction::new().if_absent(&key).put(key, value)).await
    }

    /// Sets a value if the key still has this version, and otherwise fails as
    /// [`ConditionFailed`](ErrorKind::ConditionFailed).
    ///
    /// ```
    /// # use rollkeep::ErrorKind;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// let version = client.create("/jobs/7", "waiting").await?;
    /// client.compare_and_set("/jobs/7", version, "mine").await?;
    /// let late = client.compare_and_set("/jobs/7", version, "theirs").await;
    /// assert_eq!(late.unwrap_err().kind(), ErrorKind::ConditionFailed);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the key may or may not be written. That never happens after a later
    /// write of this client.
    pub async fn compare_and_set(
        &self,
        key: impl IntoKey,
        version: Version,
        value: impl AsRef<[u8]>,
    ) -> Result<Version> {
        let key = self.context("compare-and-set", None, key.into_key())?;
        let transaction = Transaction::new().if_version(&key, version).put(key, value);
        self.commit_as("compare-and-set", transaction).await
    }

    /// Removes a key, if it exists. Fails as [`TreeRule`](ErrorKind::TreeRule) if there are keys
    /// below it.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the key may or may not be removed. That never happens after a later
    /// write of this client.
    pub async fn delete(&self, key: impl IntoKey) -> Result<()> {
        self.commit_as("delete", Transaction::new().delete(key)).await.map(drop)
    }

    /// Removes a key and all keys below it, and returns their number. The number can be too low if
    /// others added keys meanwhile.
    ///
    /// It is not atomic: after an error, some keys may be gone.
    ///
    /// Fails as [`InvalidInput`](ErrorKind::InvalidInput) if the tree contains another namespace
    /// that Rollkeep can recognise. It recognises a namespace if a client is connected to it, if
    /// its revision was raised, or if it took part in a migration.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, some of the keys may be gone. Call it again to remove the rest.
    pub async fn delete_tree(&self, key: impl IntoKey) -> Result<usize> {
        let key = self.context("delete-tree", None, input::path(key))?;
        let delete = async {
            self.check_writable()?;
            for _ in 1..DELETE_PASSES {
                match self.delete_present(&key).await {
                    Err(error) if error.kind() == ErrorKind::TreeRule => {}
                    result => return result,
                }
            }
            self.delete_present(&key).await
        };
        self.manager.observe("delete-tree", Some(&key), delete).await
    }

    async fn delete_present(&self, top: &Key) -> Result<usize> {
        let under = top.clone();
        let list = move |attempt: Attempt| {
            let keys =
                |page: Vec<Entry>| page.into_iter().map(|entry| entry.key).collect::<Vec<_>>();
            attempt.pages(&under, Depth::All).map_ok(keys).try_concat()
        };
        let mut keys = self.manager.retry_in_task(CallKind::Read, list).await?;
        let mut namespaces = keys.iter().filter_map(reserved::inner_namespace);
        if let Some(inner) = namespaces.find(|inner| inner == top || inner.is_below(top)) {
            return Err(input::invalid(format!(
                "{inner} is another namespace: to remove it, stop its clients and delete the tree \
                 {inner}/.registry first"
            )));
        }
        keys.extend(self.get(top).await?.map(|entry| entry.key));
        self.delete_keys(keys, &Transaction::new()).await
    }

    pub(crate) async fn read<T, F>(
        &self,
        operation: &'static str,
        key: impl IntoKey,
        call: impl Fn(Attempt, Key) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let key = self.context(operation, None, input::path(key))?;
        let path = key.clone();
        let call = move |attempt| call(attempt, path.clone());
        let read = self.manager.retry_in_task(CallKind::Read, call);
        self.manager.observe(operation, Some(&key), read).await
    }
}
