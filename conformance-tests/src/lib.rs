//! Tests that a Rollkeep back end keeps Rollkeep's promises. Each promise has one named case.
//!
//! To run the cases with `cargo test`, add a test target with `harness = false` to `Cargo.toml`, and
//! give it this `main`:
//!
//! ```no_run
//! use rollkeep_conformance::Target;
//!
//! fn main() -> std::process::ExitCode {
//!     rollkeep_conformance::main(|| Ok(Target::new("memory:suite")))
//! }
//! ```
//!
//! Each case uses a temporary namespace below the configured one, and removes it afterwards. No case
//! restarts the store or touches any other key. So you can [`run`] the cases on a store that is in
//! use, unless you have given the target [an address](Target::with_address).

mod case;
mod cases;
mod context;
mod faults;
mod harness;
mod report;
mod run;
mod scratch;
mod target;

// For this project's own tests. Not part of the API.
#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod proxy;
#[doc(hidden)]
pub mod scale;
#[doc(hidden)]
pub mod view;

pub use case::Case;
pub use cases::cases;
pub use harness::{main, trials};
pub use report::{Report, Verdict};
pub use run::{Run, run};
pub use target::Target;

/// How many cases [`main`] runs at once unless it is told. They mostly wait. Not part of the API.
#[doc(hidden)]
pub const CASES_AT_ONCE: usize = 8;
