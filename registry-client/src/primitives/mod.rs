//! The basic operations: keys, transactions, registrations, subscriptions and locks.

mod ages;
pub(crate) mod batch;
pub(crate) mod fence;
mod history;
mod keys;
pub(crate) mod lock;
pub(crate) mod other_sessions;
mod paging;
pub(crate) mod registration;
mod reserved_keys;
pub(crate) mod subscription;
pub(crate) mod transaction;
mod ttl;
