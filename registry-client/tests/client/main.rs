//! The client's own logic, on the memory back end behind a switchable link, with paused time.

mod ending;
mod groups;
mod link;
mod locks;
mod migration;
mod registrations;
mod sessions;
mod telemetry;
mod traits;
mod writes;
