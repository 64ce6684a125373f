//! The keys in which the scheduler keeps its state. `MASTER` and `WORKER` are incarnations and not
//! names, so a restarted node does not get its predecessor's work by accident.
//!
//! | key | holds |
//! |---|---|
//! | `submitted/ID` | nothing; it shows that the number is in use |
//! | `queue/ID` | a workflow that no master has claimed |
//! | `running/MASTER/ID` | a workflow that this master has claimed |
//! | `finished/ID` | whether the workflow succeeded |
//! | `accepting/WORKER` | nothing; it is deleted first when the worker is failed over |
//! | `inbox/WORKER/ID/TASK` | a task that this worker is to run |
//! | `dispatched/ID/TASK` | nothing; the task is in an inbox, or has a result |
//! | `results/ID/TASK` | the task's outcome |

use rollkeep::{Key, Result, group::Incarnation};

/// The keys below one root.
pub struct Layout(pub Key);

impl Layout {
    pub fn queue(&self) -> Result<Key> {
        self.0.join("queue")
    }

    pub fn running(&self, master: Incarnation) -> Result<Key> {
        self.0.join(&format!("running/{master}"))
    }

    pub fn finished(&self) -> Result<Key> {
        self.0.join("finished")
    }

    pub fn accepting(&self, worker: Incarnation) -> Result<Key> {
        self.0.join(&format!("accepting/{worker}"))
    }

    pub fn inbox(&self, worker: Incarnation) -> Result<Key> {
        self.0.join(&format!("inbox/{worker}"))
    }

    pub fn dispatched(&self) -> Result<Key> {
        self.0.join("dispatched")
    }

    pub fn results(&self) -> Result<Key> {
        self.0.join("results")
    }

    pub fn submitted(&self, id: u64) -> Result<Key> {
        self.0.join(&format!("submitted/{id}"))
    }
}

/// Replaces the prefix `from` of `key` with `to`.
pub fn moved(key: &Key, from: &Key, to: &Key) -> Result<Key> {
    to.join(key.path_from(from).unwrap_or_default())
}
