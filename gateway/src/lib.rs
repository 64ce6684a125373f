//! A server that speaks ZooKeeper's client protocol and keeps its data in any Rollkeep store.
//!
//! Programs that use Curator, kazoo, the C client or any other ZooKeeper client can connect to a
//! gateway instead of ZooKeeper. The command `rollkeep serve` runs a gateway. Use this crate to run
//! one inside your own program:
//!
//! ```
//! use rollkeep::Client;
//! use rollkeep_gateway::{Gateway, GatewayConfig};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = Client::connect(Gateway::client_config("memory:")).await?;
//!     let gateway = Gateway::bind(GatewayConfig::new().listen("127.0.0.1:0".parse()?)).await?;
//!     println!("the connect string is {}", gateway.local_addr());
//!
//!     // This example stops as soon as the gateway serves. A real program waits for a signal.
//!     let status = gateway.status();
//!     gateway.run(&client, status.serving()).await?;
//!     client.close().await?;
//!     Ok(())
//! }
//! ```
//!
//! The gateway keeps all nodes in memory, and answers reads from there. No client sees a write
//! before the store has committed it.

mod address_counts;
mod config;
#[cfg(feature = "copy")]
#[doc(hidden)]
pub mod copy;
mod journal;
mod random;
mod server;
mod service;
mod tree;
mod watches;
mod wire;

pub use crate::{
    config::GatewayConfig,
    server::{Gateway, Status},
    tree::Account,
};
