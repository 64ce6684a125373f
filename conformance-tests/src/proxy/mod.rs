//! A link between a client and its store that fails on command.
//!
//! A [`FaultSwitch`] holds the present [`Fault`]. A [`Proxy`] applies it to TCP connections, and so tests
//! a back end's own networking as well as the client's.
//!
//! ```no_run
//! # async fn example() -> std::io::Result<()> {
//! use rollkeep_conformance::proxy::{Fault, Proxy};
//!
//! let proxy = Proxy::start("127.0.0.1:5432").await?;
//! let url = format!("postgres://app@{}/registry", proxy.address());
//! // Connect a client to `url`, then:
//! proxy.link().set(Fault::BlackHole);
//! proxy.link().heal();
//! # Ok(())
//! # }
//! ```

mod calls;
mod link;
mod tcp;

pub use link::{Fault, FaultSwitch};
pub use tcp::Proxy;
