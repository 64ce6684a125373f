//! Applies commits.

pub(crate) mod group;
pub(crate) mod queue;
pub(crate) mod single_statement;
pub(crate) mod transaction;
