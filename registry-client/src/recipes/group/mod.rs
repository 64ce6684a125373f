//! Groups of processes: who is in them, how they share work, and who takes over when one crashes.
//!
//! Start with [`Group`], which [`Client::group`](crate::Client::group) returns.

mod balancer;
mod departures;
#[cfg(feature = "tower-05")]
mod discover;
mod displacement;
mod events;
mod failover;
mod handle;
mod layout;
mod member;
mod slot;
mod view;

pub use self::{
    balancer::{Balancer, LoadShares, Strategy},
    events::{Departure, GroupEvent, Peer},
    failover::{Failover, Failovers},
    handle::Group,
    layout::Incarnation,
    member::{Loss, Member},
    slot::Slot,
    view::GroupView,
};
