//! The named locks and statements of the doorbell, which replaces notifications on MySQL.

use rollkeep_api::Settings;
use rollkeep_jdbc::{Doorbell, settings::WAKE_UP};

/// Each listener costs every writer a statement, so there are few slots.
pub(crate) const SLOTS: usize = 32;

pub(crate) const DOORBELL: Doorbell = Doorbell {
    find: |prefix| {
        let holders = (0..SLOTS).map(|slot| format!("IS_USED_LOCK({})", lock_name(prefix, slot)));
        format!("SELECT {}", holders.collect::<Vec<_>>().join(", "))
    },
    // The server looks up the connection id itself. An id sent by the client could be out of date,
    // or a proxy could mistake it for one of its own clients.
    ring: |prefix, slot| format!("KILL QUERY IS_USED_LOCK({})", lock_name(prefix, slot)),
};

/// Named locks are shared by the whole server, and a writer can wake only its own account.
pub(crate) fn lock_name(prefix: &str, slot: usize) -> String {
    format!("CONCAT('{prefix}bell_{slot}_', CRC32(CONCAT(CURRENT_USER(), '/', DATABASE())))")
}

/// A named lock that one of a session's ordinary connections holds. The session's listener sleeps
/// by waiting for it.
///
/// `SLEEP` cannot be used. On MariaDB all sleeping statements share a mutex, and killing one can
/// deadlock with it for two seconds, during which nobody can connect to the server.
#[derive(Clone)]
pub(crate) struct SleepLock(Option<u64>);

impl SleepLock {
    /// The lock for one session. If the session polls, no lock is taken.
    pub fn new(settings: &Settings) -> Self {
        let signals = settings.text(&WAKE_UP).is_some_and(|it| it.eq_ignore_ascii_case("signal"));
        Self(signals.then(|| fastrand::u64(..)))
    }

    /// The statement by which a new connection takes the lock, unless another has it.
    pub fn statement(&self) -> Option<String> {
        self.0.map(|_| format!("DO GET_LOCK({}, 0)", self.name()))
    }

    pub fn name(&self) -> String {
        format!("'rollkeep_anchor_{}'", self.0.unwrap_or_default())
    }
}
