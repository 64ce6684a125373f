//! The client's own logic, on the memory back end with injected faults and paused time.

mod administration;
mod cancel_safety;
mod ending;
mod groups;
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
mod store;
mod telemetry;
mod testing;
mod traits;
mod writes;
