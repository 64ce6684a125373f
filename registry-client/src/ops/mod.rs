//! What operators do to a namespace: inspect it, export it, import it and migrate it.

pub(crate) mod admin;
pub mod export;
pub mod migration;
