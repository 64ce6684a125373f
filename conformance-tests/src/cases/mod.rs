//! The cases that need no fault: one file for each part of the contract.

mod administration;
mod backend;
mod keys;
mod locks;
mod model;
mod read_only;
mod recipes;
mod registrations;
mod sessions;
mod subscriptions;
mod tree;
mod ttl;
mod writes;

use crate::Case;

/// Every case of the suite.
pub fn cases() -> Vec<Case> {
    [
        keys::cases(),
        tree::cases(),
        writes::cases(),
        sessions::cases(),
        registrations::cases(),
        subscriptions::cases(),
        locks::cases(),
        recipes::cases(),
        ttl::cases(),
        read_only::cases(),
        administration::cases(),
        model::cases(),
        backend::cases(),
        crate::faults::cases(),
        crate::history::cases(),
    ]
    .concat()
}
