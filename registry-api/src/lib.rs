//! The trait and types that Rollkeep back ends implement.
//!
//! Applications use the `rollkeep` crate instead. A back end is two small pieces:
//!
//! - a [`Registry`]: one session with one store, with a few plain operations;
//! - a [`Plugin`]: its name, its [`Setting`]s and how to open a session, announced with
//!   [`link_plugin!`].
//!
//! Validation, deadlines, retries, connection states and locks are the client's job, so a back end
//! has none of them. The client also puts the namespace in front of every key. A back end asks for
//! [`Settings::namespace`] only if its store's layout or access rights depend on it.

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
mod store_url;
mod ticket;
mod watch;

pub use async_trait::async_trait;
pub use bytes::Bytes;

pub use capabilities::Capabilities;
pub use commit::{Commit, Condition, Outcome, Write};
pub use entry::{Entry, Version};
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
