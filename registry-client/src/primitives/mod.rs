//! The basic operations: keys, transactions, registrations, subscriptions and locks.

pub(crate) mod batch;
pub(crate) mod fence;
mod keys;
pub(crate) mod lock;
pub(crate) mod registration;
mod reserved_keys;
pub(crate) mod subscription;
pub(crate) mod transaction;
