//! How loaded a member is, for [slots](crate::group::Slot) and
//! [balancing](crate::group::Balancer).

#[cfg(feature = "load-report")]
mod cpu_quota;
#[cfg(feature = "load-report")]
mod meter;

use serde::{Deserialize, Serialize};

#[cfg(feature = "load-report")]
pub use self::meter::LoadMeter;

/// What a member's metadata says of its load. `impl Load for Mine {}` makes all members equal.
pub trait Load {
    /// Whether it wants no more work: it then has no slot and is never picked.
    fn is_busy(&self) -> bool {
        false
    }

    /// Its size beside the others, for [`Strategy::Weighted`](crate::group::Strategy::Weighted).
    fn weight(&self) -> u32 {
        100
    }

    /// How much of it is in use, for [`Strategy::ByLoad`](crate::group::Strategy::ByLoad).
    fn usage(&self) -> Usage {
        Usage::default()
    }
}

impl Load for () {}

/// The parts of a member that are in use, each from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Of the processors that it may use.
    pub cpu: f64,
    /// Of the memory that it may use.
    pub memory: f64,
    /// Of the tasks that it can run at once.
    pub task_pool: f64,
}

impl Usage {
    /// These three parts.
    pub const fn new(cpu: f64, memory: f64, task_pool: f64) -> Self {
        Self { cpu, memory, task_pool }
    }
}

/// The standard metadata of a member. The feature `load-report` adds `LoadMeter`, which makes one;
/// reading others' needs no feature.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoadReport {
    /// The host's name.
    pub host: String,
    /// The process's id.
    pub pid: u32,
    /// When the process started, in seconds since 1970 by its own clock.
    pub started: u64,
    /// What is in use.
    pub usage: Usage,
    /// Whether any part of the usage has reached its threshold.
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
