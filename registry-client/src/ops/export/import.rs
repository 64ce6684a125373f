//! Checking an export file against a store, then writing it.

use std::{io::Read, path::PathBuf, pin::pin};

use futures::{Stream, StreamExt, TryStreamExt};
use rollkeep_api::{Condition, Error, ErrorKind, Key, Result, Write};

use super::{
    index::{FileEntry, InStore, Index},
    reader,
    source::Source,
};
use crate::{Client, Transaction, input, primitives::batch::Batches};

/// How many transactions are sent at once.
const IN_FLIGHT: usize = 4;

/// Writes the entries of an [export](Client::export) file into a store.
///
/// ```
/// # use rollkeep::export::Import;
/// use futures::TryStreamExt;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
/// # let client = rollkeep::Client::connect("memory:").await?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("registry.jsonl");
/// client.put("/settings/mode", "fast").await?;
/// let lines: Vec<_> = client.export("/").try_collect().await?;
/// std::fs::write(&path, lines.join(&b'\n')).unwrap();
///
/// let other = rollkeep::Client::connect("memory:").await?;
/// let mut import = Import::new(path).run(&other);
/// while let Some(progress) = import.try_next().await? {
///     println!("{} of {} written", progress.written, progress.entries);
/// }
/// assert!(other.exists("/settings/mode").await?);
/// # Ok(()) }
/// ```
///
/// The import checks the whole file before it writes anything. It skips the entries that the store
/// already has with the same value, so you can run an interrupted import again.
///
/// The file records how high the versions were in the store that it came from. If this store's
/// versions are lower, the import first [raises](Client::raise_revision) them, so that fencing
/// tokens keep rising. The store's clients then lose their locks. [`plan`](Self::plan) tells you
/// beforehand whether that would happen.
#[derive(Debug, Clone)]
#[must_use = "an import does nothing until it is run"]
pub struct Import {
    source: Source,
    overwrites: bool,
}

/// The progress of a running [`Import`].
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// How many entries the file has.
    pub entries: usize,
    /// How many entries are skipped, because the store already has them with the same value.
    pub unchanged: usize,
    /// How many entries have been written so far.
    pub written: usize,
}

/// What an [`Import`] would do. [`Import::plan`] returns it. Each list is in the same order as the
/// file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ImportPlan {
    /// The keys that would be created.
    pub created: Vec<Key>,
    /// The keys whose values would be replaced.
    pub updated: Vec<Key>,
    /// How many entries would be skipped, because the store already has them with the same value.
    pub unchanged: usize,
    /// The entries that cannot be written. If there are any, the import would change nothing, and
    /// would fail with the error of the first one.
    pub refused: Vec<RefusedEntry>,
    /// Whether the import would raise the store's versions, so that the store's clients lose their
    /// sessions and locks.
    pub ends_sessions: bool,
}

/// An entry of the file that an [`Import`] cannot write.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RefusedEntry {
    /// The entry's key.
    pub key: Key,
    /// Why the entry cannot be written. The message includes its line number in the file.
    pub error: Error,
}

/// What an import does with an entry that it does not refuse.
#[derive(PartialEq, Eq)]
enum Action {
    Create,
    Update,
    Skip,
}

impl Import {
    /// Prepares an import of the file at `path`. The import reads the file more than once, so for a
    /// pipe use [`from_reader`](Self::from_reader).
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { source: Source::File(path.into()), overwrites: false }
    }

    /// Prepares an import of input that can be read only once, such as a pipe.
    ///
    /// The call reads the input to its end, and copies it to a temporary file. It fails as soon as
    /// it reads a line that is invalid or too long. The temporary file has no name, so it is
    /// removed even if the process is killed.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, it stops reading at the next entry, and removes the temporary file.
    pub async fn from_reader(input: impl Read + Send + 'static) -> Result<Self> {
        let source = reader::check_and_copy(input).await;
        Ok(Self { source: source.map_err(|it| it.with_operation("import"))?, overwrites: false })
    }

    /// Lets the import replace the values of keys that exist. Without this, the import fails as
    /// [`ConditionFailed`](ErrorKind::ConditionFailed) if the store has one of the keys with a
    /// different value.
    pub fn overwrite(self) -> Self {
        Self { overwrites: true, ..self }
    }

    /// Does a dry run: finds out what [`run`](Self::run) would do now, without changing anything.
    /// It also works on a [read-only](Client::connect_read_only) client.
    ///
    /// The call makes the same checks as the import. It fails if the file is invalid. An entry that
    /// conflicts with the store is not an error, but is listed in [`ImportPlan::refused`]. The call
    /// does not check whether the account may write, or whether the store has enough space.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn plan(&self, client: &Client) -> Result<ImportPlan> {
        self.make_plan(client).await.map_err(name_the_operation)
    }

    /// Runs the import, and reports its progress as a stream. The import advances only while you
    /// read the stream. The first item comes when the whole file has been checked.
    ///
    /// # Cancel safety
    ///
    /// If the stream is dropped, some of the entries may be written. Run the import again to write
    /// the rest.
    pub fn run(
        self,
        client: &Client,
    ) -> impl Stream<Item = Result<Progress>> + Send + Unpin + use<> {
        let client = client.clone();
        let progress = async_stream::try_stream! {
            client.check_writable()?;
            let index = Index::new(self.source.clone(), &client).await?;
            self.check_entries(&index).await?;
            let unchanged = index.count(InStore::SameValue);
            let mut progress = Progress { entries: index.len(), unchanged, written: 0 };
            yield progress.clone();
            if must_raise(&index, &client).await? {
                client.raise_revision(index.revision.get()).await?;
            }
            let send = async |transaction: Transaction| {
                let count = transaction.write_count();
                client.commit_as("import", transaction).await.map(|_| count)
            };
            for await count in self.transactions(&index).map_ok(&send).try_buffer_unordered(IN_FLIGHT).boxed() {
                progress.written += count?;
                yield progress.clone();
            }
        };
        Box::pin(progress.map_err(name_the_operation))
    }

    async fn make_plan(&self, client: &Client) -> Result<ImportPlan> {
        let index = Index::new(self.source.clone(), client).await?;
        let mut plan = ImportPlan {
            created: Vec::new(),
            updated: Vec::new(),
            unchanged: 0,
            refused: Vec::new(),
            ends_sessions: must_raise(&index, client).await?,
        };
        let mut entries = pin!(index.entries());
        while let Some(entry) = entries.try_next().await? {
            match self.action(&index, &entry).map_err(name_the_operation) {
                Ok(Action::Create) => plan.created.push(entry.key),
                Ok(Action::Update) => plan.updated.push(entry.key),
                Ok(Action::Skip) => plan.unchanged += 1,
                Err(error) => plan.refused.push(RefusedEntry { key: entry.key, error }),
            }
        }
        Ok(plan)
    }

    /// Decides what to do with an entry, for both `run` and `plan`.
    fn action(&self, index: &Index, entry: &FileEntry) -> Result<Action> {
        let FileEntry { line, key, in_store, .. } = entry;
        let (kind, problem) = match (index.ephemeral_at_or_above(key), in_store) {
            (None, InStore::Absent) => return Ok(Action::Create),
            (None, InStore::SameValue) => return Ok(Action::Skip),
            (None, InStore::OtherValue) if self.overwrites => return Ok(Action::Update),
            (None, InStore::OtherValue) => (
                ErrorKind::ConditionFailed,
                "has another value in the store, and the import is not set to overwrite values"
                    .to_owned(),
            ),
            (Some(ephemeral), _) if ephemeral == key => {
                (ErrorKind::InvalidInput, "is an ephemeral key in the store".to_owned())
            }
            (Some(ephemeral), _) => (
                ErrorKind::TreeRule,
                format!("is below {ephemeral}, which is an ephemeral key in the store"),
            ),
        };
        Err(Error::new(kind, format!("line {line}: {key} {problem}")))
    }

    /// Fails at the first entry that is refused.
    async fn check_entries(&self, index: &Index) -> Result<()> {
        // Only these can cause a refusal, so without them the file need not be read for this.
        if index.store_has_ephemeral_keys() || index.count(InStore::OtherValue) > 0 {
            let mut entries = pin!(index.entries());
            while let Some(entry) = entries.try_next().await? {
                self.action(index, &entry)?;
            }
        }
        Ok(())
    }

    fn transactions<'a>(
        &'a self,
        index: &'a Index,
    ) -> impl Stream<Item = Result<Transaction>> + Send + 'a {
        async_stream::try_stream! {
            let mut batches = Batches::new(Transaction::new());
            for await entry in index.entries() {
                let entry = entry?;
                if self.action(index, &entry)? == Action::Skip {
                    continue;
                }
                let condition = (!self.overwrites).then(|| Condition::Absent(entry.key.clone()));
                if let Some(full) = batches.push_if(condition, Write::Put(entry.key, entry.value)) {
                    yield full;
                }
            }
            if let Some(last) = batches.finish() {
                yield last;
            }
        }
    }
}

/// Whether the store's versions must be raised, to be above those that the file's source gave out.
async fn must_raise(index: &Index, client: &Client) -> Result<bool> {
    if client.latest_version().await? >= index.revision {
        return Ok(false);
    }
    input::check_offset(index.revision.get()).map(|()| true)
}

fn name_the_operation(error: Error) -> Error {
    error.with_operation("import")
}
