//! The client's own logic, on the memory back end behind a switchable link, with paused time.

mod administration;
mod cancel_safety;
mod ending;
mod groups;
mod link;
mod live_value;
mod locks;
mod logging;
mod migration;
mod once;
mod own_thread;
mod partitions;
mod read_only;
mod registrations;
mod sessions;
mod telemetry;
mod testing;
mod traits;
mod writes;
