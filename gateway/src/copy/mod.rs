//! Copies nodes between a ZooKeeper and the gateways' store, while no gateway serves.
//!
//! ```no_run
//! use rollkeep::Client;
//! use rollkeep_gateway::copy::{self, ZooKeeper};
//!
//! # async fn move_in() -> rollkeep::Result<()> {
//! let source = ZooKeeper::connect("zookeeper://zk1,zk2,zk3").await?;
//! let store = Client::connect("postgres://app@db/app").await?;
//! let report = copy::from_zookeeper(&source, &store).await?;
//! for problem in &report.problems {
//!     eprintln!("{:?}: {}", problem.path, problem.kind);
//! }
//! # Ok(()) }
//! ```
//!
//! Neither direction copies sessions or ephemeral nodes, and both turn null data into empty data.

mod connection;
mod inward;
mod outward;
mod records;
mod report;
mod scan;

pub use self::{
    connection::ZooKeeper,
    inward::{from_zookeeper, preview},
    outward::to_zookeeper,
    report::{Problem, ProblemKind, Report},
};
