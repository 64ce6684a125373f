//! A container's processor quota, which sysinfo does not read.

use std::{fs, path::Path, time::Duration};

/// The quota of a control group, and how much processor time the group has used.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct CpuQuota {
    processors: f64,
    used: Duration,
}

impl CpuQuota {
    /// Reads the group mounted at `root`, which in a container is the container's own.
    /// `None` if it has no quota.
    pub(super) fn read(root: &Path) -> Option<Self> {
        let text = |file: &str| fs::read_to_string(root.join(file)).ok();
        // No quota is `max` in version 2 and -1 in version 1, and neither parses.
        let number = |text: &str| text.trim().parse::<u64>().ok();
        let (quota, period, used) = match text("cpu.max") {
            Some(max) => {
                let (quota, period) = max.split_once(' ')?;
                let stat = text("cpu.stat")?;
                let used = stat.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
                (number(quota)?, number(period)?, Duration::from_micros(number(used)?))
            }
            None => (
                number(&text("cpu/cpu.cfs_quota_us")?)?,
                number(&text("cpu/cpu.cfs_period_us")?)?,
                Duration::from_nanos(number(&text("cpuacct/cpuacct.usage")?)?),
            ),
        };
        Some(Self { processors: quota as f64 / period as f64, used })
    }

    /// The part of the quota that was used in the time since an earlier reading.
    pub(super) fn usage_since(self, earlier: Self, elapsed: Duration) -> f64 {
        self.used.saturating_sub(earlier.used).div_duration_f64(elapsed) / self.processors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Option<CpuQuota> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        CpuQuota::read(root.path())
    }

    #[test]
    fn usage_is_a_part_of_the_quota_in_both_versions() {
        let earlier = read(&[
            ("cpu.max", "50000 100000\n"),
            ("cpu.stat", "usage_usec 1000000\nuser_usec 7\n"),
        ]);
        let later = read(&[
            ("cpu/cpu.cfs_quota_us", "50000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpuacct/cpuacct.usage", "2000000000\n"),
        ]);
        assert_eq!(later.unwrap().usage_since(earlier.unwrap(), Duration::from_secs(4)), 0.5);
    }

    #[test]
    fn a_group_without_a_quota_has_none() {
        assert_eq!(read(&[("cpu.max", "max 100000\n"), ("cpu.stat", "usage_usec 1\n")]), None);
        assert_eq!(read(&[("cpu/cpu.cfs_quota_us", "-1\n")]), None);
        assert_eq!(read(&[]), None);
    }
}
