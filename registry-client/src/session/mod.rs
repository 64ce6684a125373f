//! Keeps the client connected to the store, and runs its calls.
//!
//! - A *session* lasts until the store ends it. See [`heartbeat::OpenSession`].
//! - A [`Lease`] is the time in which the client may rely on the session. Heartbeats extend it.
//! - A [`Link`] is a session together with one lease. If a lease runs out but the store has kept
//!   the session, the client makes a new lease and a new link.
//! - An [`Attempt`] is one try of a call, on the link that is current at that moment.

mod backoff;
mod clock;
mod connector;
mod cutover;
mod heartbeat;
mod lease;
mod link;
mod manager;
mod migration_state;
mod read_only;
mod reconcile;
mod record_keys;
mod request;
mod role;
mod runtime;
mod state;
mod status;
mod telemetry;
mod timers;

pub use self::state::{ConnectionState, Health, StateChange, StateChanges};
pub(crate) use self::{
    connector::start,
    lease::Lease,
    link::Link,
    manager::SessionManager,
    reconcile::{Reconcile, Reconcilers},
    request::{Attempt, CallKind, ChangeStream, REWATCH_PAUSE, Snapshot},
    role::Role,
};
