//! Patterns built on the primitives: groups, load reports and elections.

pub(crate) mod election;
pub mod group;
pub mod load;
mod retry;
