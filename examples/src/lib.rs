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

/// Runs the Rust programs in the manual as tests. Each page has its own item, so that a failure
/// names the page and the line.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    mod readme {}

    #[doc = include_str!("../../docs/getting-started.md")]
    mod getting_started {}

    #[doc = include_str!("../../docs/concepts.md")]
    mod concepts {}

    #[doc = include_str!("../../docs/choosing.md")]
    mod choosing {}

    #[doc = include_str!("../../docs/service-discovery.md")]
    mod service_discovery {}

    #[doc = include_str!("../../docs/leader-election.md")]
    mod leader_election {}

    #[doc = include_str!("../../docs/run-once.md")]
    mod run_once {}

    #[doc = include_str!("../../docs/client.md")]
    mod client {}

    #[doc = include_str!("../../docs/recipes.md")]
    mod recipes {}

    #[doc = include_str!("../../docs/partitions.md")]
    mod partitions {}

    #[doc = include_str!("../../docs/ttl.md")]
    mod ttl {}

    #[doc = include_str!("../../docs/testing-your-application.md")]
    mod testing_your_application {}

    #[doc = include_str!("../../docs/configuration.md")]
    mod configuration {}

    #[doc = include_str!("../../docs/deployment.md")]
    mod deployment {}
}
