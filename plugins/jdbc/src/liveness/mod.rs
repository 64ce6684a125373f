//! Opening a session, keeping it alive, and removing the sessions and keys that are overdue.

pub(crate) mod deadlines;
pub(crate) mod expiry;
pub(crate) mod former_location;
pub(crate) mod heartbeat;
pub(crate) mod opening;
pub(crate) mod read_only;
pub(crate) mod restore;
pub(crate) mod routine;
pub(crate) mod session_end;
pub(crate) mod setup;
pub(crate) mod ttl;
