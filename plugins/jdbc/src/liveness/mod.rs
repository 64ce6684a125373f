//! Opening a session, keeping it alive, and ending sessions that are overdue.

pub(crate) mod expiry;
pub(crate) mod former_location;
pub(crate) mod heartbeat;
pub(crate) mod opening;
pub(crate) mod restore;
pub(crate) mod routine;
pub(crate) mod setup;
