//! One call to the store: its task, its deadline and its attempts.

mod optional;
mod reads;
mod retry;
mod tasks;
mod watchdog;
mod writes;

pub(crate) use self::{
    reads::{ChangeStream, REWATCH_PAUSE, Snapshot},
    retry::Attempt,
    tasks::CallKind,
};
pub(super) use self::{tasks::panicked, writes::frozen};
