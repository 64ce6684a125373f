//! Measuring this process's host or container.

use std::{path::Path, time::Instant};

use sysinfo::{MINIMUM_CPU_UPDATE_INTERVAL, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{LoadReport, Usage, cpu_quota::CpuQuota};

const CONTROL_GROUP: &str = "/sys/fs/cgroup";

/// Measures the CPU and memory in use, and creates [`LoadReport`]s.
///
/// In a container with limits, it measures both the container and the host, and reports the higher
/// usage.
///
/// ```
/// # use std::time::Duration;
/// # use rollkeep::load::LoadMeter;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
/// # let client = rollkeep::Client::connect("memory:").await?;
/// let mut meter = LoadMeter::new()?;
/// let mut me = client.group("/workers")?.join("worker-1", &meter.report(0.0)).await?;
/// me.refresh_every(Duration::from_secs(10), move || meter.report(0.25));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct LoadMeter {
    system: System,
    thresholds: Usage,
    started: u64,
    cpu: f64,
    cpu_read: Instant,
    quota: Option<CpuQuota>,
}

impl LoadMeter {
    /// Creates a meter. It reports the member as busy when at least 90% of the CPU or of the memory
    /// is in use, or when the task pool is full.
    pub fn new() -> rollkeep_api::Result<Self> {
        let mut system = System::new().map_err(|cause| {
            rollkeep_api::Error::new(
                rollkeep_api::ErrorKind::Config,
                "the load cannot be measured on this platform",
            )
            .with_source(cause.to_string())
        })?;
        let pid = Pid::from_u32(std::process::id());
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            false,
            ProcessRefreshKind::nothing(),
        );
        system.refresh_cpu_usage();
        Ok(Self {
            started: system.process(pid).map_or(0, |process| process.start_time()),
            system,
            thresholds: Usage::new(0.9, 0.9, 1.0),
            cpu: 0.0,
            cpu_read: Instant::now(),
            quota: CpuQuota::read(Path::new(CONTROL_GROUP)),
        })
    }

    /// Sets the usage at which the member counts as busy. To ignore a resource, give it a threshold
    /// above 1.
    #[must_use]
    pub fn with_thresholds(self, thresholds: Usage) -> Self {
        Self { thresholds, ..self }
    }

    /// Measures the load now. `task_pool` is the fraction of the application's task pool that is in
    /// use, from 0 to 1.
    ///
    /// The CPU usage is the average since the previous report. It is 0 in a report that is made
    /// right after [`new`](Self::new).
    pub fn report(&mut self, task_pool: f64) -> LoadReport {
        // JSON has no NaN, which an empty pool's 0 of 0 would give.
        let part = |part: f64| if part.is_nan() { 0.0 } else { part.clamp(0.0, 1.0) };
        let usage = Usage::new(part(self.cpu()), part(self.memory()), part(task_pool));
        let Usage { cpu, memory, task_pool } = self.thresholds;
        LoadReport {
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            pid: std::process::id(),
            started: self.started,
            usage,
            busy: usage.cpu >= cpu || usage.memory >= memory || usage.task_pool >= task_pool,
        }
    }

    fn cpu(&mut self) -> f64 {
        let elapsed = self.cpu_read.elapsed();
        if elapsed >= MINIMUM_CPU_UPDATE_INTERVAL {
            self.system.refresh_cpu_usage();
            let quota = CpuQuota::read(Path::new(CONTROL_GROUP));
            let container =
                quota.zip(self.quota).map_or(0.0, |(now, then)| now.usage_since(then, elapsed));
            self.cpu = container.max(f64::from(self.system.global_cpu_usage()) / 100.0);
            (self.cpu_read, self.quota) = (Instant::now(), quota);
        }
        self.cpu
    }

    fn memory(&mut self) -> f64 {
        self.system.refresh_memory();
        let host = self.system.used_memory() as f64 / self.system.total_memory() as f64;
        // The resident size, since the group's own total counts a page cache that can be dropped.
        let limits = self.system.cgroup_limits();
        limits.map_or(host, |limits| host.max(limits.rss as f64 / limits.total_memory as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_describes_this_process_and_is_busy_from_a_threshold() {
        let mut meter = LoadMeter::new().unwrap().with_thresholds(Usage::new(2.0, 2.0, 0.5));
        let report = meter.report(0.4);
        assert_eq!((report.pid, report.busy), (std::process::id(), false));
        assert!(report.started > 0 && report.usage.memory > 0.0, "{report:?}");
        assert!(meter.report(0.5).busy);
        assert_eq!(meter.report(f64::NAN).usage.task_pool, 0.0);
    }
}
