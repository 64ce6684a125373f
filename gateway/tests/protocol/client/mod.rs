//! A blocking ZooKeeper client that shows all that a server sends. It shares no code with the
//! gateway, so that one mistake cannot be made on both sides.

mod connection;
mod jute;
mod reply;
mod request;
mod session;

pub use connection::{Connection, Grant, Hello, framed};
pub use reply::{Body, Change, Code, Event, Message, Reply, Stat};
pub use request::{
    Acl, Create, Op, Request, WatchLists, flags, permissions, watch_mode, watch_type,
};
pub use session::Session;
