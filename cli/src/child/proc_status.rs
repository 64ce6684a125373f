//! The sets of signals that Linux lists for this process in `/proc/self/status`.

use std::fs;

/// The numbers of the signals in a field such as `SigIgn`. `None` on other systems.
pub fn signals_in(field: &str) -> Option<Vec<i32>> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let hex = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    let bits = u128::from_str_radix(hex.trim(), 16).ok()?;
    Some((1..=128).filter(|number| bits & (1 << (number - 1)) != 0).collect())
}
