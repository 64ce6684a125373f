//! The recipes that are built on locks and registrations.

mod exclusion;
mod failover;
mod live_value;
mod membership;
mod once;
mod partitions;
mod sharing;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        membership::cases(),
        sharing::cases(),
        exclusion::cases(),
        failover::cases(),
        partitions::cases(),
        once::cases(),
        live_value::cases(),
    ]
    .concat()
}
