//! The state that all parts of one session share.

pub(crate) mod contact;
pub(crate) mod session_context;
