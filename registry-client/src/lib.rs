//! A service registry on the store that you already run. It tells which processes are alive, what
//! each has published about itself, and who holds which lock.
//!
//! ```
//! use rollkeep::{Client, Transaction};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
//! // Or postgres://…, mysql://…, sqlite:…, zookeeper://…, etcd://…
//! let client = Client::connect("memory:").await?;
//!
//! let _me = client.register("/workers/10.0.0.7:1234", "idle").await?;
//! let workers = client.mirror("/workers").await?;
//! assert_eq!(workers.entries().len(), 1);
//!
//! let guard = client.lock("/locks/failover").acquire().await?;
//! client.commit(Transaction::new().fenced(guard.fence()).put("/jobs/7", "mine")).await?;
//! client.close().await
//! # }
//! ```
//!
//! | to | use |
//! |---|---|
//! | connect by URL, file or environment | [`Client::connect`], [`Config`] |
//! | read and write keys | [`Client::get`], [`Client::put`], [`Client::list`], [`Transaction`] |
//! | announce that a process is alive | [`Client::register`] |
//! | follow keys | [`Client::subscribe`], [`Client::mirror`] |
//! | let only one process, or a few, do something at a time | [`Client::lock`], [`Client::read_lock`], [`Client::semaphore`] |
//! | pick a leader | [`Client::election`] |
//! | list members, balance work, and take over the work of dead members | [`Client::group`] |
//! | share a fixed set of partitions | [`Client::partitions`] |
//! | run a job once in each period | [`Client::once`] |
//! | follow a typed setting | [`Client::live_value`] |
//! | store a key that expires | [`Client::put_with_ttl`] |
//! | know whether the session can be relied on | [`Client::state`], [`Client::state_changes`] |
//! | read with no right to write, or end a stuck client's session | [`Client::connect_read_only`], [`Client::evict`] |
//! | cause faults in your own tests | [`testing`] |
//! | save entries to a file, and load them | [`Client::export`], [`export::Import`] |
//! | move a running cluster to another store | [`migration`] |
//! | write a back end | [`api`] |

mod client;
mod config;
mod input;
mod ops;
mod primitives;
mod recipes;
mod reserved;
mod seconds;
mod session;
pub mod testing;

pub use rollkeep_api::{
    self as api, Bytes, Entry, Error, ErrorKind, Event, FencingToken, HistoryPage, IntoKey, Key,
    PastChange, Result, Scope, Session, SessionAges, SessionId, Since, TicketKind, Version, limits,
};

pub use crate::{
    client::Client,
    config::{Config, Overrides, Resolved},
    ops::{
        admin::{ClientInfo, Eviction},
        export, migration,
    },
    primitives::{
        fence::Fence,
        lock::{Contender, Lock, LockGuard},
        registration::Registration,
        subscription::{Mirror, Subscription},
        transaction::Transaction,
    },
    recipes::{
        election::{Election, Leadership},
        group,
        live_value::LiveValue,
        load, once, partitions,
    },
    session::{ConnectionState, Health, StateChange, StateChanges},
};
