//! Divides the nodes into buckets, so that a checkpoint writes few values and only those that have
//! changed. It has no I/O.

use std::{collections::BTreeMap, ops::Bound};

use super::layout::{self, Blob};
use crate::tree::{NodeKey, Tree};

/// A bucket that has reached this size takes no further node.
const BUCKET_BYTES: usize = 128 * 1024;

/// Ranges of keys that together cover every key. Each is found by its first key, and ends where the
/// next one starts.
#[derive(Debug)]
pub(crate) struct Buckets {
    ranges: BTreeMap<NodeKey, Bucket>,
    changed_bytes: usize,
}

#[derive(Debug)]
struct Bucket {
    /// The stored copy. Only a changed bucket can lack one.
    blob: Option<Blob>,
    /// The size of the stored copy.
    bytes: usize,
    changed: bool,
}

const UNWRITTEN: Bucket = Bucket { blob: None, bytes: 0, changed: true };

impl Buckets {
    /// One range, which has not been stored.
    pub(crate) fn new() -> Self {
        Self { ranges: BTreeMap::from([(NodeKey::default(), UNWRITTEN)]), changed_bytes: 0 }
    }

    /// Adds a bucket that was loaded. The root is the first key of the first one.
    pub(super) fn add_loaded(&mut self, first: NodeKey, blob: Blob, bytes: usize) {
        self.ranges.insert(first, Bucket { blob: Some(blob), bytes, changed: false });
    }

    pub(crate) fn mark_changed(&mut self, key: &NodeKey) {
        if let Some((_, bucket)) = self.ranges.range_mut(..=key).next_back()
            && !bucket.changed
        {
            bucket.changed = true;
            self.changed_bytes += bucket.bytes;
        }
    }

    /// The stored size of the buckets that have changed.
    pub(super) fn changed_bytes(&self) -> usize {
        self.changed_bytes
    }

    /// Encodes the first changed bucket after `after`, and returns its first key and its content.
    /// The caller must store the content and then call [`Self::stored`].
    ///
    /// A bucket that has grown is split. One that has shrunk is merged with its neighbours.
    pub(super) fn encode_next(
        &mut self,
        tree: &Tree,
        after: Bound<&NodeKey>,
    ) -> Option<(NodeKey, Vec<u8>)> {
        loop {
            let mut rest = self.ranges.range((after, Bound::Unbounded));
            let first = rest.find(|(_, bucket)| bucket.changed)?.0.clone();
            self.remove(&first);
            let content = self.encode_from(tree, &first);
            // The bucket before an empty one takes over its range. The first bucket is never
            // empty, because it has the root.
            if !content.is_empty() {
                let bucket = Bucket { blob: None, bytes: content.len(), changed: false };
                self.ranges.insert(first.clone(), bucket);
                return Some((first, content));
            }
        }
    }

    pub(super) fn stored(&mut self, first: &NodeKey, blob: Blob) {
        if let Some(bucket) = self.ranges.get_mut(first) {
            bucket.blob = Some(blob);
        }
    }

    pub(super) fn blobs(&self) -> Vec<Blob> {
        self.ranges.values().filter_map(|bucket| bucket.blob).collect()
    }

    /// Encodes the nodes from `first` up to the next range, whose start it may move.
    fn encode_from(&mut self, tree: &Tree, first: &NodeKey) -> Vec<u8> {
        let mut content = Vec::new();
        for (key, node) in tree.nodes_from(first) {
            while let Some((start, next)) = self.ranges.range(first..=key).next() {
                // A neighbour that has changed must be written anyway.
                if !next.changed && content.len() + next.bytes > BUCKET_BYTES / 2 {
                    return content;
                }
                self.remove(&start.clone());
            }
            if content.len() >= BUCKET_BYTES {
                self.ranges.insert(key.clone(), UNWRITTEN);
                break;
            }
            content = layout::append(content, &(key, node));
        }
        content
    }

    fn remove(&mut self, first: &NodeKey) {
        if let Some(bucket) = self.ranges.remove(first).filter(|bucket| bucket.changed) {
            self.changed_bytes -= bucket.bytes;
        }
    }
}
