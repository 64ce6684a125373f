//! A server that speaks ZooKeeper's client protocol and keeps its data in any Rollkeep store.
//!
//! Programs that use Curator, kazoo, the C client or any other ZooKeeper client connect to it in
//! place of ZooKeeper. The command `rollkeep serve` runs it. To run it inside your own program:
//!
//! ```
//! use rollkeep::{Client, Config};
//! use rollkeep_gateway::{Gateway, STORE_HEARTBEAT_INTERVAL, STORE_SESSION_TIMEOUT, Settings};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Config::from("memory:");
//! let store = store.default_session(STORE_SESSION_TIMEOUT, STORE_HEARTBEAT_INTERVAL);
//! let client = Client::connect(store).await?;
//! let gateway = Gateway::bind(Settings::new().listen("127.0.0.1:0".parse()?)).await?;
//! println!("the connect string is {}", gateway.local_addr());
//!
//! // This example stops as soon as the gateway serves. A real program waits for a signal.
//! let status = gateway.status();
//! gateway.run(&client, status.serving()).await?;
//! client.close().await?;
//! # Ok(()) }
//! ```
//!
//! The serving gateway keeps the whole tree in memory, and answers reads from there. It shows a
//! write to no client before the store has committed it.

mod address_counts;
mod config;
#[cfg(feature = "copy")]
pub mod copy;
mod journal;
mod random;
mod server;
mod service;
mod tree;
mod watches;
mod wire;

pub use crate::{
    config::{STORE_HEARTBEAT_INTERVAL, STORE_SESSION_TIMEOUT, Settings},
    server::{Gateway, Status},
    tree::Account,
};
