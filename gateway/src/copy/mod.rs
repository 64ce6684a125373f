//! Copies nodes between a ZooKeeper and the gateways' store, while no gateway serves.
//!
//! **This is not a stable API.** It serves the commands `rollkeep copy-from-zookeeper` and
//! `rollkeep copy-to-zookeeper`, whose crate requires this crate's exact version.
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
    inward::{dry_run, from_zookeeper},
    outward::to_zookeeper,
    report::{Problem, ProblemKind, Report},
};
