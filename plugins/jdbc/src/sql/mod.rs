//! What the SQL looks like.

pub(crate) mod dialect;
