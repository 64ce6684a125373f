//! Applies commits.
//!
//! A commit takes this path:
//!
//! 1. [`queue`] collects the commits that are waiting, and picks one of the next two ways.
//! 2. [`single_statement`] sends one small write in one round trip, if the dialect can.
//! 3. Otherwise [`transaction`] locks the revision row and runs the reads from [`statements`].
//!    [`group`] checks each commit against the rows that were read. Then [`transaction`] runs the
//!    writes from [`statements`], and commits.

pub(crate) mod group;
pub(crate) mod queue;
pub(crate) mod single_statement;
pub(crate) mod statements;
pub(crate) mod transaction;
