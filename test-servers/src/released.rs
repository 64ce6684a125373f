//! Finds the `rollkeep` binary of the last release, which `scripts/released` builds.

use std::{env, path::PathBuf};

use anyhow::{Result, ensure};

const RELEASED_COMMIT: &str = include_str!("../../.ci/released-commit");
/// Names the released binary, if it is not where `scripts/released` puts it.
const BINARY_VARIABLE: &str = "ROLLKEEP_TEST_RELEASED";

/// The absolute path of the released binary. Fails, with advice, if it is missing.
pub fn released_binary() -> Result<PathBuf> {
    let cache = env::home_dir().unwrap_or_default().join(".cache/rollkeep/released");
    let usual = cache.join(RELEASED_COMMIT.trim()).join("rollkeep");
    let path = std::path::absolute(env::var_os(BINARY_VARIABLE).map_or(usual, PathBuf::from))?;
    ensure!(
        path.is_file(),
        "{} is missing: run scripts/released, or set {BINARY_VARIABLE} to the released binary",
        path.display()
    );
    Ok(path)
}
