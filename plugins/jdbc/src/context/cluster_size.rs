//! Estimates how many sessions share the tables, without reading all their rows.
//!
//! A session's id is a uniform random number. So the more sessions there are, the smaller their
//! lowest ids are.

use std::sync::atomic::{AtomicU32, Ordering};

/// The ids of sessions are below this. Release 0.1.0 draws them from 63 bits, so almost all of its
/// ids are above it, and PostgreSQL's writers recognise its sessions by that.
pub(crate) const SESSION_ID_LIMIT: i64 = 1 << 46;
/// How many of the lowest ids are read. Up to this many sessions the count is exact, and beyond
/// that it is typically off by an eighth.
const SAMPLE: i64 = 64;
/// With more sessions than this, each of them limits its background queries.
const LARGE: u32 = 125;

/// The estimate as of the last look for overdue sessions.
#[derive(Default)]
pub(crate) struct ClusterSize(AtomicU32);

impl ClusterSize {
    /// A column for a select list, which [`note`](Self::note) takes. It is the number of sessions if
    /// that is less than [`SAMPLE`], and otherwise the highest id in the sample.
    pub fn column(heartbeats: &str) -> String {
        format!(
            "(SELECT CASE WHEN COUNT(*) < {SAMPLE} THEN COUNT(*) ELSE MAX(lowest.id) END \
              FROM ({}) lowest)",
            Self::sample("id", heartbeats)
        )
    }

    /// A query for one column of the sessions with the lowest ids. It leaves TTL rows out.
    pub fn sample(column: &str, heartbeats: &str) -> String {
        format!("SELECT {column} FROM {heartbeats} WHERE id > 0 ORDER BY id LIMIT {SAMPLE}")
    }

    pub fn note(&self, column: i64) {
        let estimate = match column {
            count @ ..SAMPLE => count,
            highest_id => SAMPLE.max((SAMPLE - 1) * SESSION_ID_LIMIT / highest_id),
        };
        self.0.store(u32::try_from(estimate).unwrap_or(u32::MAX), Ordering::Relaxed);
    }

    pub fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn is_large(&self) -> bool {
        self.get() > LARGE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_exact_for_a_small_cluster_and_close_for_a_large_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for (sessions, tolerance) in [(1, 0), (63, 0), (100, 35), (1000, 350), (10_000, 3500)] {
            let mut ids: Vec<i64> =
                (0..sessions).map(|_| random.i64(1..SESSION_ID_LIMIT)).collect();
            ids.sort_unstable();
            let size = ClusterSize::default();
            size.note(ids.get(SAMPLE as usize - 1).copied().unwrap_or(sessions.into()));
            assert!(size.get().abs_diff(sessions) <= tolerance, "{} of {sessions}", size.get());
        }
    }
}
