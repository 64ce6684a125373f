//! The client's connection to the store: what all its handles and tasks share.
//!
//! An [`OpenSession`](heartbeat::OpenSession) lasts until the store ends it. Within it, a [`Link`]
//! lasts while heartbeats are confirmed in time. Every call is a series of [`Attempt`]s, each on
//! the link of that moment.

mod clock;
mod cutover;
mod heartbeat;
mod lease;
mod link;
mod manager;
mod record_keys;
mod request;
mod state;
mod status;
mod supervisor;
mod telemetry;

pub use self::state::{ConnectionState, Health, StateChange, StateChanges};
pub(crate) use self::{
    lease::Lease,
    link::Link,
    manager::{Role, SessionManager},
    request::{Access, Attempt, ChangeStream, REWATCH_PAUSE, Snapshot, unknown_is_unavailable},
    state::as_seconds,
};
