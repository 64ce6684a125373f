//! What Rollkeep's ZooKeeper and etcd back ends share: both talk to one member of a cluster at a
//! time, over one connection, and move to another member when it fails.
//!
//! **This is not a stable API.** It serves those two crates, which require its exact version, and may
//! change in any release. Applications use `rollkeep`, and other back ends `rollkeep-api`.

mod access;
mod account;
mod cluster_connection;
mod diagnosis;
mod member_connection;
mod members;
mod page_size;
mod tls;

pub use access::Access;
pub use account::check_account;
pub use cluster_connection::{ClusterConnection, Dial};
pub use member_connection::{ChangeSender, MemberConnection};
pub use members::{describe_members, members, prepare_url};
pub use page_size::PageSize;
pub use tls::Tls;
