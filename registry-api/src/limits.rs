//! The limits on keys, values and transactions. They are the same for every store.
//!
//! The client checks them before it sends a request.

use std::time::Duration;

/// The longest key, in bytes, not counting the namespace.
pub const KEY_BYTES: usize = 1024;
/// The most segments in a key, not counting the namespace.
pub const KEY_SEGMENTS: usize = 32;
/// The longest namespace, in bytes.
pub const NAMESPACE_BYTES: usize = 256;
/// The most segments in a namespace.
pub const NAMESPACE_SEGMENTS: usize = 8;
/// The longest key that a back end receives, in bytes. It includes the namespace.
pub const STORED_KEY_BYTES: usize = NAMESPACE_BYTES + KEY_BYTES;
/// The largest value, in bytes.
pub const VALUE_BYTES: usize = 512 * 1024;
/// The largest total size of the keys and values in a transaction, in bytes.
pub const TRANSACTION_BYTES: usize = 768 * 1024;
/// The largest size of a transaction. The size is the number of its conditions, plus the number of
/// its writes, plus the number of distinct ancestors of the keys that it writes.
///
/// A back end must allow a little more. The client adds one condition of its own, and the namespace
/// adds ancestors.
pub const TRANSACTION_SIZE: usize = 120;
/// The longest name that a back end may give a lock's ticket, in bytes.
pub const TICKET_NAME_BYTES: usize = 80;
/// The shortest time to live.
pub const SHORTEST_TTL: Duration = Duration::from_secs(1);
/// The longest time to live.
pub const LONGEST_TTL: Duration = Duration::from_secs(365 * 24 * 60 * 60);
