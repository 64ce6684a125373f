//! The differences between dialects, and the names of the tables. Nothing here does I/O.

pub(crate) mod dialect;
pub(crate) mod schema;
pub(crate) mod single_write;
pub(crate) mod ttl_row;
