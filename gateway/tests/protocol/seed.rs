//! Random choices that can be repeated.

use std::{env, str::FromStr};

use anyhow::{Context, Result, anyhow};
use fastrand::Rng;

const SEED: &str = "ROLLKEEP_SEED";

/// Runs a test with random numbers, from `ROLLKEEP_SEED` if it is set. A failure reports the seed.
pub fn seeded(test: impl FnOnce(Rng) -> Result<()>) -> Result<()> {
    let seed = number_from(SEED)?.unwrap_or_else(|| fastrand::u32(..).into());
    test(Rng::with_seed(seed)).with_context(|| format!("with {SEED}={seed}"))
}

/// The number in an environment variable, if that is set.
pub fn number_from<T: FromStr>(variable: &str) -> Result<Option<T>> {
    let parse = |text: String| text.parse().map_err(|_| anyhow!("{variable} is not a number"));
    env::var(variable).ok().map(parse).transpose()
}
