//! Waiting for a condition, with a deadline.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

/// How long something that should be prompt may take on a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Asks again and again until `holds` says yes. `what` names the condition in the failure.
pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        sleep(Duration::from_millis(20));
    }
    Ok(())
}
