//! Patterns built on the primitives.

pub(crate) mod election;
pub mod group;
pub(crate) mod live_value;
pub mod load;
pub mod once;
pub mod partitions;
mod retry;
