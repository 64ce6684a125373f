//! The code that Rollkeep's ZooKeeper and etcd back ends share. Both use one connection to one
//! member of a cluster, and connect to another member when that one fails.
//!
//! **This is not a stable API.** It serves those two crates and the gateway's copy commands, which
//! require its exact version. It may change in any release. Applications use `rollkeep`, and other
//! back ends use `rollkeep-api`.

mod account;
mod cluster_connection;
mod diagnosis;
mod member_connection;
mod members;
mod page_size;
mod tls;
#[cfg(feature = "zookeeper")]
pub mod zookeeper;

pub use account::check_account;
pub use cluster_connection::{ClusterConnection, Dial};
pub use member_connection::{ChangeSender, MemberConnection};
pub use members::{describe_members, members, prepare_url};
pub use page_size::PageSize;
pub use tls::Tls;
