//! The named locks and statements of the doorbell, which replaces notifications on MySQL.

use rollkeep_api::Settings;
use rollkeep_jdbc::{Doorbell, settings::WAKE_UP};

/// Each listener costs every writer a statement, so there are few places.
pub(crate) const PLACES: usize = 32;

pub(crate) const DOORBELL: Doorbell = Doorbell {
    find: |prefix| {
        let holders =
            (0..PLACES).map(|place| format!("IS_USED_LOCK({})", lock_name(prefix, place)));
        format!("SELECT {}", holders.collect::<Vec<_>>().join(", "))
    },
    // The server looks the connection up itself. A number could be out of date, or be taken by a
    // proxy for one of its own clients.
    ring: |prefix, place| format!("KILL QUERY IS_USED_LOCK({})", lock_name(prefix, place)),
};

/// Named locks are shared by the whole server, and a writer can wake only its own account.
pub(crate) fn lock_name(prefix: &str, place: usize) -> String {
    format!("CONCAT('{prefix}bell_{place}_', CRC32(CONCAT(CURRENT_USER(), '/', DATABASE())))")
}

/// A named lock that one of a session's ordinary connections holds, for its listener to wait on.
///
/// `SLEEP` will not do. On MariaDB all sleepers share a mutex, and killing one can deadlock with it
/// for two seconds, during which nobody can connect to the server.
#[derive(Clone)]
pub(crate) struct Anchor(Option<u64>);

impl Anchor {
    /// An anchor for one session. Where readers poll, it holds nothing.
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
