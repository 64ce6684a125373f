//! The traits and types for writing a Rollkeep back end, which connects Rollkeep to one kind of
//! store. Applications use the `rollkeep` crate instead.
//!
//! # Writing a back end
//!
//! - Implement [`Registry`]. One value of it is one session with the store. It reads keys, applies
//!   commits, watches for changes and sends heartbeats.
//! - Implement [`Plugin`]. It gives the back end's name, lists its [`Setting`]s and opens sessions.
//! - Call [`link_plugin!`], so that a URL or a configuration file can select the back end.
//! - Run the test suite in the crate `rollkeep-conformance` against it.
//!
//! The manual's page `docs/writing-a-backend.md` goes through a complete example.
//!
//! # What the client does for you
//!
//! The client validates keys and values, sets deadlines, retries, tracks the connection's state and
//! implements locks. A back end does none of this. The client also puts the namespace in front of
//! every key. So a back end needs [`Settings::namespace`] only if its store's layout or access
//! rights depend on the namespace.
//!
//! # Optional features
//!
//! Keys with a time to live, the history of changes and ending another client's session are
//! optional. To offer one, override its method in [`Registry`] and declare it in [`Capabilities`].

mod access;
mod capabilities;
mod commit;
mod entry;
mod error;
mod history;
mod key;
pub mod limits;
mod namespace;
mod plugin;
mod registry;
mod session;
mod setting;
mod settings;
#[doc(hidden)]
pub mod sql_url;
mod store_url;
mod ticket;
mod watch;

pub use async_trait::async_trait;
pub use bytes::Bytes;

#[doc(hidden)]
pub use access::Access;
pub use capabilities::Capabilities;
pub use commit::{Commit, Condition, Outcome, Write};
pub use entry::{Entry, JsonValue, Version};
pub use error::{Error, ErrorKind, Result};
pub use history::{HistoryPage, HistoryPages, PastChange, Since};
pub use key::{IntoKey, Key};
pub use namespace::Namespace;
pub use plugin::{Plugin, linked_plugins};
pub use registry::{Depth, Pages, Registry, pages_after};
pub use session::{Session, SessionAges, SessionId};
pub use setting::Setting;
pub use settings::{Origin, Settings, parse_duration};
pub use store_url::{Host, ParseError, StoreUrl};
pub use ticket::{FencingToken, Ticket, TicketKind};
pub use watch::{Change, Changes, Event, Scope, Watch};

/// What [`link_plugin!`] expands to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::plugin::Linked;
    pub use inventory;
}
