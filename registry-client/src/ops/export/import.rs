//! Checking an export file against a store, then writing it.

use std::{
    hash::{BuildHasher, RandomState},
    io::Read,
    path::PathBuf,
};

use futures::{Stream, StreamExt, TryStreamExt};
use rollkeep_api::{Condition, Error, ErrorKind, Key, Result, Version, Write};

use super::{
    format::Item,
    reader::{self, at_line},
    source::Source,
};
use crate::{Client, Transaction, input::invalid, primitives::batch::Batches};

/// How many transactions are sent at once.
const IN_FLIGHT: usize = 4;

/// Writes the entries of an [export](Client::export) file into a store.
///
/// Nothing is written until the whole file is checked. Entries that the store already has with
/// the same value are passed over, so an import that was interrupted can be run again.
///
/// If the store's versions are not yet above the file's, the import first
/// [raises](Client::raise_revision) them. The store's clients then lose their locks.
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
#[derive(Debug, Clone)]
#[must_use = "an import does nothing until it is run"]
pub struct Import {
    source: Source,
    overwrites: bool,
}

/// How far an [`Import`] has come.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// The entries in the file.
    pub entries: usize,
    /// Those that the store had already.
    pub unchanged: usize,
    /// Those that have been written.
    pub written: usize,
}

impl Import {
    /// An import of this file, which is read twice.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { source: Source::File(path.into()), overwrites: false }
    }

    /// An import of input that can be read only once, such as a pipe.
    ///
    /// This reads the input to its end, and fails as soon as a malformed or overlong line arrives.
    /// It keeps a copy in a temporary file that has no name, so none is left behind even if the
    /// process is killed.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, reading stops at the next entry, and the copy is discarded.
    pub async fn from_reader(input: impl Read + Send + 'static) -> Result<Self> {
        let source = reader::check_and_copy(input).await;
        Ok(Self { source: source.map_err(|it| it.with_operation("import"))?, overwrites: false })
    }

    /// Replaces the values of keys that exist. Without this, one that differs is refused as
    /// [`ConditionFailed`](ErrorKind::ConditionFailed).
    pub fn overwrite(self) -> Self {
        Self { overwrites: true, ..self }
    }

    /// Does the import as the stream is read. The first item comes when the checks have passed.
    pub fn run(
        self,
        client: &Client,
    ) -> impl Stream<Item = Result<Progress>> + Send + Unpin + use<> {
        let client = client.clone();
        let progress = async_stream::try_stream! {
            let mut index = Index::read(&self.source).await?;
            let unchanged = index.compare(&client, self.overwrites).await?;
            let mut progress = Progress { entries: index.lines.len(), unchanged, written: 0 };
            yield progress.clone();
            if client.latest_version().await? < index.revision {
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
        Box::pin(progress.map_err(|error: Error| error.with_operation("import")))
    }

    fn transactions<'a>(
        &'a self,
        index: &'a Index,
    ) -> impl Stream<Item = Result<Transaction>> + Send + 'a {
        async_stream::try_stream! {
            let mut batches = Batches::new(Transaction::new());
            let mut items = reader::items(self.source.clone());
            while let Some((number, Item::Entry(key, value))) = items.recv().await.transpose()? {
                let line = index.position(&key).map(|position| &index.lines[position]);
                let line = line.filter(|line| (line.number, line.value) == (number, index.hasher.hash_one(&value)));
                if line.ok_or_else(|| at_line(number, "the file has changed since it was checked"))?.is_stored {
                    continue;
                }
                let condition = (!self.overwrites).then(|| Condition::Absent(key.clone()));
                if let Some(full) = batches.push_if(condition, Write::Put(key, value)) {
                    yield full;
                }
            }
            if let Some(last) = batches.finish() {
                yield last;
            }
        }
    }
}

/// What the file holds, in 40 bytes an entry.
struct Index {
    hasher: RandomState,
    /// Sorted by `key`.
    lines: Vec<Digest>,
    revision: Version,
}

struct Digest {
    key: [u64; 2],
    value: u64,
    number: u64,
    /// Whether the store has the same entry.
    is_stored: bool,
}

impl Index {
    async fn read(source: &Source) -> Result<Self> {
        let mut index =
            Self { hasher: RandomState::new(), lines: Vec::new(), revision: Version::new(0) };
        let mut items = reader::items(source.clone());
        while let Some((number, item)) = items.recv().await.transpose()? {
            match item {
                Item::Entry(key, value) => {
                    let (key, value) = (index.digest(&key), index.hasher.hash_one(value));
                    index.lines.push(Digest { key, value, number, is_stored: false });
                }
                Item::End(revision) => index.revision = revision,
            }
        }
        index.lines.sort_unstable_by_key(|line| (line.key, line.number));
        let twins = index.lines.array_windows().filter(|[first, second]| first.key == second.key);
        match twins.min_by_key(|[_, second]| second.number) {
            Some([first, second]) => Err(at_line(
                second.number,
                format_args!("its key is also on line {}", first.number),
            )),
            None => Ok(index),
        }
    }

    /// Marks the entries that the store has, and returns how many they are.
    async fn compare(&mut self, client: &Client, overwrites: bool) -> Result<usize> {
        let (mut entries, mut unchanged) = (client.scan("/"), 0);
        while let Some(entry) = entries.try_next().await? {
            let Some(position) = self.position(&entry.key) else { continue };
            let (line, key) = (&mut self.lines[position], &entry.key);
            if entry.is_ephemeral() {
                return Err(invalid(format!(
                    "line {}: {key} is an ephemeral key in the store",
                    line.number
                )));
            }
            line.is_stored = line.value == self.hasher.hash_one(&entry.value);
            if !line.is_stored && !overwrites {
                let message = format!(
                    "line {}: {key} has another value in the store, and overwriting was not asked for",
                    line.number
                );
                return Err(Error::new(ErrorKind::ConditionFailed, message));
            }
            unchanged += usize::from(line.is_stored);
        }
        Ok(unchanged)
    }

    fn position(&self, key: &Key) -> Option<usize> {
        self.lines.binary_search_by_key(&self.digest(key), |line| line.key).ok()
    }

    /// A hash of 128 bits, so that a collision between two keys is practically impossible.
    fn digest(&self, key: &Key) -> [u64; 2] {
        [0u8, 1].map(|salt| self.hasher.hash_one((salt, key)))
    }
}
