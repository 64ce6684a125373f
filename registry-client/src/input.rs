//! Checks keys, values and transactions against the limits that all stores share, before anything
//! is sent.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use rollkeep_api::{
    Bytes, Commit, Condition, Error, ErrorKind, IntoKey, Key, Result, Write, limits,
};
use serde::Serialize;

use crate::reserved;

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// A key to read, list or follow, which may be the root.
pub(crate) fn path(key: impl IntoKey) -> Result<Key> {
    let mut key = key.into_key()?;
    // `Key::from_store` leaves extra room for a namespace, so a key from it may be too long here.
    if key.as_str().len() > limits::KEY_BYTES || key.segments().count() > limits::KEY_SEGMENTS {
        key = Key::parse(key.as_str())?;
    }
    if reserved::is_hidden(&key) {
        return Err(invalid(format!(
            "the key {key} is reserved: /.registry and /zookeeper cannot be used"
        )));
    }
    Ok(key)
}

/// A key that can hold a value.
pub(crate) fn key(key: impl IntoKey) -> Result<Key> {
    let key = path(key)?;
    if key.is_root() {
        return Err(invalid("the root / cannot have a value: use a key below it"));
    }
    Ok(key)
}

pub(crate) fn value(key: &Key, value: &[u8]) -> Result<Bytes> {
    let (size, limit) = (value.len(), limits::VALUE_BYTES);
    if size > limit {
        let message =
            format!("the value has {size} bytes, and the limit is {limit} bytes (512 KiB)");
        return Err(invalid(message).with_key(key.clone()));
    }
    Ok(Bytes::copy_from_slice(value))
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<()> {
    if (limits::SHORTEST_TTL..=limits::LONGEST_TTL).contains(&ttl) {
        return Ok(());
    }
    Err(invalid("the time to live must be from 1 second to 365 days"))
}

/// Checks a number that is to be added to a store's revisions.
pub(crate) fn check_offset(number: u64) -> Result<()> {
    /// Leaves room for the store's own revisions within a signed 64-bit number.
    const HIGHEST: u64 = 1 << 62;
    if number > HIGHEST {
        return Err(invalid(format!("{number} is past the limit of {HIGHEST}")));
    }
    Ok(())
}

pub(crate) fn to_json(value: &(impl Serialize + ?Sized)) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(|cause| {
        Error::new(ErrorKind::InvalidInput, "the value cannot be written as JSON")
            .with_source(cause)
    })
}

/// Checks a [`Commit`] against the rules that back ends may rely on. Its keys and values must
/// already be valid.
pub(crate) fn check_commit(commit: &Commit) -> Result<()> {
    let mut size = Size::of(&commit.conditions);
    for write in commit.writes.iter().take(limits::TRANSACTION_SIZE + 1) {
        size.add(write);
    }
    if size.parts() > limits::TRANSACTION_SIZE {
        return Err(invalid(format!(
            "the transaction is too large: its conditions, its writes and the distinct ancestors \
             of the keys that it writes may add up to at most {}",
            limits::TRANSACTION_SIZE
        )));
    }
    let (bytes, limit) = (size.bytes, limits::TRANSACTION_BYTES);
    if bytes > limit {
        return Err(invalid(format!(
            "the transaction has {bytes} bytes of keys and values, and the limit is {limit} bytes (768 KiB)"
        )));
    }
    let mut written = BTreeMap::new();
    for write in &commit.writes {
        if written.insert(write.key(), write).is_some() {
            return Err(invalid(format!("the transaction writes {} twice", write.key())));
        }
    }
    match size
        .ancestors
        .iter()
        .filter(|key| written.get(key).is_some_and(|it| it.needs_leaf()))
        .min()
    {
        Some(key) => Err(invalid(format!(
            "the transaction deletes {key} or makes it ephemeral, so it cannot also write below it"
        ))),
        None => Ok(()),
    }
}

/// The size of a transaction so far, in the units of its limits.
pub(crate) struct Size {
    operations: usize,
    ancestors: HashSet<Key>,
    bytes: usize,
}

impl Size {
    pub(crate) fn of(conditions: &[Condition]) -> Self {
        let mut size = Self { operations: 0, ancestors: HashSet::new(), bytes: 0 };
        conditions.iter().for_each(|condition| size.require(condition));
        size
    }

    pub(crate) fn require(&mut self, condition: &Condition) {
        self.operations += 1;
        self.bytes += condition.key().as_str().len();
    }

    /// Counts a write. Returns whether the transaction still fits.
    pub(crate) fn add(&mut self, write: &Write) -> bool {
        self.operations += 1;
        self.ancestors.extend(write.key().ancestors());
        self.bytes += write.key().as_str().len() + write.value().map_or(0, Bytes::len);
        self.parts() <= limits::TRANSACTION_SIZE && self.bytes <= limits::TRANSACTION_BYTES
    }

    fn parts(&self) -> usize {
        self.operations + self.ancestors.len()
    }
}
