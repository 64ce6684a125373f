//! The cases in which a client's link to the store fails, and the large ones.

mod callers;
mod large;
mod locks;
mod own_thread;
pub(crate) mod remote;
mod sessions;
mod subscriptions;
mod writes;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        sessions::cases(),
        subscriptions::cases(),
        locks::cases(),
        writes::cases(),
        callers::cases(),
        own_thread::cases(),
        large::cases(),
    ]
    .concat()
}
