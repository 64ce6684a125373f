//! The state that all parts of one session share.

pub(crate) mod cluster_size;
pub(crate) mod contact;
pub(crate) mod maintenance;
pub(crate) mod restore_detector;
pub(crate) mod session_context;
pub(crate) mod signals;
