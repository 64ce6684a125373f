//! Rollkeep on MySQL and MariaDB.
//!
//! Linking this crate adds the `jdbc-mysql` type, and `mysql://` and `mariadb://` URLs.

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
