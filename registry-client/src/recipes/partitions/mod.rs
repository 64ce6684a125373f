//! Shares a fixed number of partitions among a group of processes, so that each partition has one
//! owner at a time.
//!
//! Each process joins the group, and then gets its partitions from [`Member::next`]. It works on a
//! [`Partition`] until that partition is revoked, and then releases it for the next owner.
//!
//! ```
//! use rollkeep::{Client, Result, Transaction, partitions::Partition};
//!
//! async fn serve(client: Client) -> Result<()> {
//!     let mut member = client.partitions("/consumers", 64)?.join().await?;
//!     loop {
//!         tokio::spawn(consume(client.clone(), member.next().await?));
//!     }
//! }
//!
//! async fn consume(client: Client, partition: Partition) -> Result<()> {
//!     let checkpoint = format!("/checkpoints/{}", partition.number());
//!     let mut offset: u64 = client.get_json(&checkpoint).await?.unwrap_or(0);
//!     while !partition.is_revoked() {
//!         offset = process_some_messages(partition.number(), offset).await;
//!         let save = Transaction::new().fenced(partition.fence()).put_json(&checkpoint, &offset);
//!         client.commit(save).await?;
//!     }
//!     partition.release().await
//! }
//! # async fn process_some_messages(_: u32, offset: u64) -> u64 { offset }
//! ```
//!
//! The partitions are spread evenly. For example, three members get 22, 21 and 21 of 64 partitions.
//! When a member joins or leaves, only as many partitions move as are needed to make the spread
//! even again.

// Each member has one ephemeral key, which lists its partitions. One of the members holds a lock
// and is the coordinator. Only the coordinator adds a partition to a member's key, and only if no
// member's key lists it. Only the member removes a partition from its key, and only after the
// application has stopped owning it. So no partition ever has two owners.

mod assignment;
mod claims;
mod coordinator;
mod handle;
mod layout;
mod member;
mod membership;
mod offers;
mod partition;
mod pause;
mod set;

pub use self::{handle::Partitions, member::Member, partition::Partition, set::MAX_COUNT};
