//! Reaching the database: its address, connections, the pool, and what its errors mean.

pub(crate) mod address;
pub(crate) mod connection;
pub(crate) mod database;
pub(crate) mod dialer;
pub(crate) mod endpoint;
pub(crate) mod failure;
pub(crate) mod init_sql;
pub(crate) mod login;
pub(crate) mod pool;
pub(crate) mod rows;
#[cfg(feature = "tls")]
pub(crate) mod system_roots;
pub(crate) mod tls_settings;
