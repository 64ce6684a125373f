//! Describes how busy a member of a group is. [Slots](crate::group::Slot) and
//! [balancers](crate::group::Balancer) use this to decide who gets work.

#[cfg(feature = "load-report")]
mod cpu_quota;
#[cfg(feature = "load-report")]
mod meter;

use serde::{Deserialize, Serialize};

#[cfg(feature = "load-report")]
pub use self::meter::LoadMeter;

/// Reads a member's load from its metadata.
///
/// Every method has a default. With an empty `impl Load for MyMetadata {}`, no member is ever busy,
/// and all get the same amount of work.
pub trait Load {
    /// Whether the member wants no more work. A busy member has no slot, and a balancer never picks
    /// it.
    fn is_busy(&self) -> bool {
        false
    }

    /// How much work the member should get compared with the others, for
    /// [`Strategy::Weighted`](crate::group::Strategy::Weighted). The default is 100.
    fn weight(&self) -> u32 {
        100
    }

    /// How much of the member's resources is in use, for
    /// [`Strategy::ByLoad`](crate::group::Strategy::ByLoad).
    fn usage(&self) -> Usage {
        Usage::default()
    }
}

impl Load for () {}

/// How much of a member's resources is in use. Each field is a fraction from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The CPU time in use, as a fraction of what the member may use.
    pub cpu: f64,
    /// The memory in use, as a fraction of what the member may use.
    pub memory: f64,
    /// The number of running tasks, as a fraction of how many the member can run at once.
    pub task_pool: f64,
}

impl Usage {
    /// Creates a usage from its three fractions.
    pub const fn new(cpu: f64, memory: f64, task_pool: f64) -> Self {
        Self { cpu, memory, task_pool }
    }
}

/// Ready-made metadata for a member, with its host, its process and its load.
///
/// To create a report, use `LoadMeter`, which needs the cargo feature `load-report`. Reading the
/// reports of other members needs no feature.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoadReport {
    /// The host's name.
    pub host: String,
    /// The process's id.
    pub pid: u32,
    /// When the process started, in seconds since the Unix epoch by its host's clock.
    pub started: u64,
    /// How much of the member's resources is in use.
    pub usage: Usage,
    /// Whether the CPU, the memory or the task pool has reached its threshold.
    pub busy: bool,
}

impl Load for LoadReport {
    fn is_busy(&self) -> bool {
        self.busy
    }

    fn usage(&self) -> Usage {
        self.usage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members of different releases read one another's reports, so this form never changes.
    #[test]
    fn the_stored_form_is_read_and_written() {
        let stored = concat!(
            r#"{"host":"h","pid":7,"started":9,"#,
            r#""usage":{"cpu":0.25,"memory":0.5,"task_pool":1.0},"busy":true}"#
        );
        let usage = Usage::new(0.25, 0.5, 1.0);
        let report = LoadReport { host: "h".into(), pid: 7, started: 9, usage, busy: true };
        assert_eq!(serde_json::from_str::<LoadReport>(stored).unwrap(), report);
        assert_eq!(serde_json::to_string(&report).unwrap(), stored);
    }
}
