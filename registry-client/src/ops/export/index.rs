//! A summary of an export file that fits in memory, and how the file compares with a store.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use futures::{Stream, TryStreamExt};
use rollkeep_api::{Bytes, Key, Result, Version};

use super::{
    format::Item,
    reader::{self, at_line},
    source::Source,
};
use crate::Client;

/// What the file holds, in 40 bytes an entry.
pub(super) struct Index {
    source: Source,
    hasher: RandomState,
    /// Sorted by `key`.
    lines: Vec<Digest>,
    /// The store's ephemeral keys, including those with a time to live.
    ephemeral: HashSet<Key>,
    /// The file's `end_revision`.
    pub(super) revision: Version,
}

struct Digest {
    key: [u64; 2],
    value: u64,
    number: u64,
    in_store: InStore,
}

/// Whether the store has a persistent entry with the key of one of the file's lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum InStore {
    Absent,
    SameValue,
    OtherValue,
}

/// One entry of the file.
pub(super) struct FileEntry {
    pub(super) line: u64,
    pub(super) key: Key,
    pub(super) value: Bytes,
    pub(super) in_store: InStore,
}

impl Index {
    /// Checks the whole file, and then compares it with the store.
    pub(super) async fn new(source: Source, client: &Client) -> Result<Self> {
        let mut index = Self {
            source,
            hasher: RandomState::new(),
            lines: Vec::new(),
            ephemeral: HashSet::new(),
            revision: Version::new(0),
        };
        index.read_file().await?;
        index.compare(client).await?;
        Ok(index)
    }

    /// How many entries the file has.
    pub(super) fn len(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn count(&self, in_store: InStore) -> usize {
        self.lines.iter().filter(|line| line.in_store == in_store).count()
    }

    pub(super) fn store_has_ephemeral_keys(&self) -> bool {
        !self.ephemeral.is_empty()
    }

    /// The store's ephemeral key that is this key or one of its ancestors.
    pub(super) fn ephemeral_at_or_above(&self, key: &Key) -> Option<&Key> {
        if self.ephemeral.is_empty() {
            return None;
        }
        self.ephemeral.get(key).or_else(|| key.ancestors().find_map(|it| self.ephemeral.get(&it)))
    }

    /// Reads the file again. It fails at an entry that is not the one that was checked.
    pub(super) fn entries(&self) -> impl Stream<Item = Result<FileEntry>> + Send + '_ {
        async_stream::try_stream! {
            let mut items = reader::items(self.source.clone());
            while let Some((line, Item::Entry(key, value))) = items.recv().await.transpose()? {
                let digest = self.position(&key).map(|position| &self.lines[position]);
                let digest = digest.filter(|it| (it.number, it.value) == (line, self.hasher.hash_one(&value)));
                let in_store = digest.ok_or_else(|| at_line(line, "the file has changed since it was checked"))?.in_store;
                yield FileEntry { line, key, value, in_store };
            }
        }
    }

    async fn read_file(&mut self) -> Result<()> {
        let mut items = reader::items(self.source.clone());
        while let Some((number, item)) = items.recv().await.transpose()? {
            match item {
                Item::Entry(key, value) => {
                    let (key, value) = (self.digest(&key), self.hasher.hash_one(value));
                    self.lines.push(Digest { key, value, number, in_store: InStore::Absent });
                }
                Item::End(revision) => self.revision = revision,
            }
        }
        self.lines.sort_unstable_by_key(|line| (line.key, line.number));
        let duplicates =
            self.lines.array_windows().filter(|[first, second]| first.key == second.key);
        match duplicates.min_by_key(|[_, second]| second.number) {
            Some([first, second]) => Err(at_line(
                second.number,
                format_args!("its key is also on line {}", first.number),
            )),
            None => Ok(()),
        }
    }

    async fn compare(&mut self, client: &Client) -> Result<()> {
        let mut entries = client.scan("/");
        while let Some(entry) = entries.try_next().await? {
            if entry.is_ephemeral() {
                self.ephemeral.insert(entry.key);
            } else if let Some(position) = self.position(&entry.key) {
                let line = &mut self.lines[position];
                let is_same = line.value == self.hasher.hash_one(&entry.value);
                line.in_store = if is_same { InStore::SameValue } else { InStore::OtherValue };
            }
        }
        Ok(())
    }

    fn position(&self, key: &Key) -> Option<usize> {
        self.lines.binary_search_by_key(&self.digest(key), |line| line.key).ok()
    }

    /// A hash of 128 bits, so that a collision between two keys is practically impossible.
    fn digest(&self, key: &Key) -> [u64; 2] {
        [0u8, 1].map(|salt| self.hasher.hash_one((salt, key)))
    }
}
