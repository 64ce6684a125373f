//! What the `cluster` and `scheduler` examples share: a [`Node`] is one master or worker, and a
//! [`Stage`] starts nodes as processes and makes them crash.

mod node;
mod stage;

pub use node::{Node, NodeOptions, Role};
use rollkeep::Config;
pub use stage::Stage;

/// The configuration for an argument that is a file's name or a URL.
pub fn config(store: &str) -> Config {
    let is_url = store.contains(':') && !std::path::Path::new(store).is_file();
    if is_url { Config::from(store) } else { Config::new().file(store) }
}

/// Makes the Rust examples of the manual part of the tests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/client.md")]
#[doc = include_str!("../../docs/recipes.md")]
#[doc = include_str!("../../docs/partitions.md")]
#[doc = include_str!("../../docs/ttl.md")]
#[doc = include_str!("../../docs/testing-your-application.md")]
#[doc = include_str!("../../docs/configuration.md")]
#[doc = include_str!("../../docs/deployment.md")]
struct Manual;
