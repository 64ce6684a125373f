//! Rollkeep's back end for MySQL and MariaDB.
//!
//! The back end is named `jdbc-mysql`, and its URLs start with `mysql://` or `mariadb://`. To use
//! it, turn on the feature `mysql` of the crate `rollkeep`.
//!
//! Depend on this crate yourself only if Rollkeep should share your application's sqlx pool. Then
//! turn on the feature `sqlx-09`, and call `on_pool`.

mod connection;
mod database;
mod dialect;
mod doorbell;
mod listener;
#[cfg(feature = "sqlx-09")]
mod pool;
mod routine;
mod single_statement;
mod wire;

#[cfg(feature = "sqlx-09")]
pub use pool::on_pool;

rollkeep_api::link_plugin!(rollkeep_jdbc::SqlPlugin(database::MySql));
