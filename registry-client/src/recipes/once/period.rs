//! Divides time into numbered periods.

use std::{
    num::NonZeroU64,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rollkeep_api::Result;

use crate::input;

/// One period of a job, such as one particular day of a daily job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Period {
    number: u64,
    start: SystemTime,
    end: SystemTime,
}

impl Period {
    /// The number of the period. Period 0 starts at the Unix epoch.
    pub fn number(self) -> u64 {
        self.number
    }

    /// The time at which the period starts.
    pub fn start(self) -> SystemTime {
        self.start
    }

    /// The time at which the period ends and the next one starts.
    pub fn end(self) -> SystemTime {
        self.end
    }

    pub(super) fn containing(time: SystemTime, Length(length): Length) -> Result<Self> {
        let Ok(since_epoch) = time.duration_since(UNIX_EPOCH) else {
            return Err(input::invalid("the time has no period, because it is before 1970"));
        };
        let start_of = |number: u64| {
            UNIX_EPOCH.checked_add(Duration::from_millis(number.checked_mul(length.get())?))
        };
        let period = || {
            let number = u64::try_from(since_epoch.as_millis()).ok()? / length;
            Some(Self { number, start: start_of(number)?, end: start_of(number.checked_add(1)?)? })
        };
        period().ok_or_else(|| input::invalid("the period ends too far in the future"))
    }
}

/// The length of a job's periods, in milliseconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Length(NonZeroU64);

impl Length {
    pub(super) fn new(every: Duration) -> Result<Self> {
        let millis = u64::try_from(every.as_millis()).ok().and_then(NonZeroU64::new);
        millis.filter(|it| Duration::from_millis(it.get()) == every).map(Self).ok_or_else(|| {
            input::invalid(format!(
                "a period cannot last {every:?}: its length must be a whole number of \
                 milliseconds, from 1 to 2^64 - 1"
            ))
        })
    }

    /// The name that stands for this length in a key, such as `60s` or `1500ms`.
    pub(super) fn name(self) -> String {
        match self.0.get() {
            millis if millis % 1000 == 0 => format!("{}s", millis / 1000),
            millis => format!("{millis}ms"),
        }
    }
}
