//! The record of the periods that are done. Its JSON is a stored format.
//!
//! The record holds a set of periods, and not only the latest one, because a host's clock may be
//! wrong. If a host completes a period in the future, the periods before it still run. If a host
//! completes one in the past, the later periods stay done.

use rollkeep_api::{Entry, FencingToken, Result, Version};
use serde::{Deserialize, Serialize};

/// The most ranges in a record. A job that never misses a period has one.
const MAX_RANGES: usize = 1000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Ranges that neither overlap nor touch. The one with the latest completion is last.
    done: Vec<DoneRange>,
    /// The version of the key, as it was read; `None` if it was absent.
    #[serde(skip)]
    pub(super) version: Option<Version>,
}

/// Consecutive periods that are done, and the latest completion among them.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct DoneRange {
    first: u64,
    last: u64,
    /// The period that the runner's clock showed at that completion.
    clock: u64,
    /// The runner's token. A runner that got no reply looks for it, to learn whether its completion
    /// was applied.
    token: FencingToken,
}

impl Record {
    pub(super) fn read(entry: Option<Entry>) -> Result<Self> {
        let Some(entry) = entry else { return Ok(Self::default()) };
        Ok(Self { version: Some(entry.version), ..entry.json()? })
    }

    pub(super) fn is_done(&self, period: u64) -> bool {
        self.done.iter().any(|range| (range.first..=range.last).contains(&period))
    }

    /// Whether the record still shows a completion by the run with this token.
    pub(super) fn has_completion_by(&self, token: FencingToken) -> bool {
        self.done.iter().any(|range| range.token == token)
    }

    /// Adds a period. `clock` is the period that the caller's clock shows now.
    pub(super) fn add(&mut self, period: u64, clock: u64, token: FencingToken) {
        let mut added = DoneRange { first: period, last: period, clock, token };
        let touches = |range: &mut DoneRange| {
            range.first <= period.saturating_add(1) && period <= range.last.saturating_add(1)
        };
        for range in self.done.extract_if(.., touches) {
            (added.first, added.last) = (added.first.min(range.first), added.last.max(range.last));
        }
        self.done.push(added);
        if self.done.len() > MAX_RANGES {
            self.drop_a_range();
        }
    }

    /// Removes one range, to keep the record small.
    ///
    /// Normally it joins the two lowest ranges, so that the oldest missed periods count as done.
    /// That is only safe if those periods are in the past. Any one host's clock may be wrong, so
    /// the present is taken from the slowest clock among the newer half of the ranges.
    ///
    /// If the missed periods are not in the past by that clock, nearly all ranges are in its
    /// future. Then this forgets the future range that was completed longest ago.
    fn drop_a_range(&mut self) {
        let newer_half = &self.done[self.done.len() / 2..];
        let present = newer_half.iter().map(|range| range.clock).min().unwrap_or(0);
        let lowest_except = |skipped: Option<usize>| {
            let others = self.done.iter().enumerate().filter(|(index, _)| Some(*index) != skipped);
            others.min_by_key(|(_, range)| range.first).map(|(index, _)| index)
        };
        let lowest = lowest_except(None);
        let dropped = match lowest_except(lowest) {
            Some(next) if self.done[next].first <= present => {
                self.done[next].first = 0;
                lowest
            }
            _ => self.done.iter().position(|range| range.first > present),
        };
        if let Some(index) = dropped {
            self.done.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const NOW: u64 = 1_000_000;
    const COMPLETIONS: u64 = 3 * MAX_RANGES as u64 / 2;

    /// Completes the period that a host's clock shows, unless it is done.
    fn run(record: &mut Record, clock: u64) -> bool {
        let runs = !record.is_done(clock);
        if runs {
            record.add(clock, clock, FencingToken::new(1));
        }
        assert!(record.is_done(clock) && record.done.len() <= MAX_RANGES);
        runs
    }

    #[test]
    fn the_record_is_exact_in_any_order_and_joins_neighbours() {
        let mut periods: Vec<u64> = (0..300).collect();
        fastrand::Rng::with_seed(7).shuffle(&mut periods);
        let (mut record, mut expected) = (Record::default(), BTreeSet::new());
        for period in periods {
            assert!(run(&mut record, period));
            expected.insert(period);
            assert!((0..=300).all(|it| record.is_done(it) == expected.contains(&it)));
        }
        assert_eq!(record.done.len(), 1);
    }

    #[test]
    fn a_job_that_skips_periods_forgets_none_that_it_has_finished() {
        let mut record = Record::default();
        let periods = (0..COMPLETIONS).map(|count| NOW + 3 * count);
        assert!(run(&mut record, 9 * NOW), "one completion with a clock far ahead");
        assert!(periods.clone().all(|period| run(&mut record, period)));
        assert!(periods.chain([9 * NOW]).all(|period| record.is_done(period)));
        assert!(!record.is_done(NOW + 3 * (COMPLETIONS - 900) + 1), "a recent gap stays open");
    }

    #[test]
    fn a_clock_that_is_always_ahead_blocks_and_repeats_no_period_of_the_others() {
        for step in [1, 3] {
            let (mut record, mut random) = (Record::default(), fastrand::Rng::with_seed(7));
            for period in (0..COMPLETIONS).map(|count| NOW + step * count) {
                assert!(run(&mut record, period));
                run(&mut record, random.u64(2 * NOW..100 * NOW));
                assert!(record.is_done(period) && record.is_done(NOW));
            }
        }
    }

    #[test]
    fn a_clock_that_is_always_behind_blocks_and_repeats_no_period_of_the_others() {
        for step in [1, 3] {
            let (mut record, mut random) = (Record::default(), fastrand::Rng::with_seed(7));
            for period in (0..COMPLETIONS).map(|count| NOW + step * count) {
                assert!(run(&mut record, period));
                run(&mut record, random.u64(..NOW));
                assert!(record.is_done(period));
            }
        }
    }

    #[test]
    fn any_number_of_named_periods_leave_the_present_as_it_is() {
        for named in [0..NOW - 1, NOW + 2..100 * NOW] {
            let (mut record, mut random) = (Record::default(), fastrand::Rng::with_seed(7));
            run(&mut record, NOW);
            for _ in 0..COMPLETIONS {
                record.add(random.u64(named.clone()), NOW, FencingToken::new(1));
            }
            assert!(record.is_done(NOW) && run(&mut record, NOW + 1));
        }
    }
}
