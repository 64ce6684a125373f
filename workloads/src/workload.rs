use std::{fmt, str::FromStr};

use anyhow::Context;

/// Something to measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workload {
    /// One task reads one key.
    Get,
    /// One task writes one key.
    Put,
    /// 64 tasks of one session each write a key.
    Writers,
    /// 8 sessions each write a key.
    Sessions,
    /// From the start of a put until another session has the new value.
    Event,
    /// One task takes a lock and releases it.
    Lock,
    /// 8 sessions take and release the same lock.
    HandOff8,
    /// 80 sessions take and release the same lock.
    HandOff80,
}

impl Workload {
    /// Every workload.
    pub const ALL: [Self; 8] = [
        Self::Get,
        Self::Put,
        Self::Writers,
        Self::Sessions,
        Self::Event,
        Self::Lock,
        Self::HandOff8,
        Self::HandOff80,
    ];

    /// Its name on command lines and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Put => "put",
            Self::Writers => "writers-64",
            Self::Sessions => "sessions-8",
            Self::Event => "event",
            Self::Lock => "lock",
            Self::HandOff8 => "hand-off-8",
            Self::HandOff80 => "hand-off-80",
        }
    }

    /// How many sessions it opens.
    pub fn sessions(self) -> usize {
        match self {
            Self::Get | Self::Put | Self::Writers | Self::Lock => 1,
            Self::Event => 2,
            Self::Sessions | Self::HandOff8 => 8,
            Self::HandOff80 => 80,
        }
    }

    /// Whether many tasks run at once, so that throughput matters more than latency.
    pub fn measures_throughput(self) -> bool {
        matches!(self, Self::Writers | Self::Sessions | Self::HandOff8 | Self::HandOff80)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Workload {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        let found = Self::ALL.into_iter().find(|workload| workload.name() == name);
        found.with_context(|| format!("the workloads are {}", Self::ALL.map(Self::name).join(", ")))
    }
}
