//! The faults that `rollkeep::testing` gives to one client of a store.

use std::{error::Error as _, fmt, sync::Arc};

use rollkeep_api::{Error, Key, Result, SessionId, Settings};

use crate::{
    connection::{ConnectionId, Injected, UnansweredWrite, is_ticket},
    plugin::named_store,
    store::Store,
};

/// Causes faults in the connection of one client. The keys that it takes include the namespace.
///
/// It never reads a clock, so it can be used outside the runtime whose time a test has paused.
#[derive(Clone)]
pub struct ConnectionFaults {
    store: Arc<Store>,
    connection: ConnectionId,
}

impl ConnectionFaults {
    /// Returns the handle for the client with these settings, or `None` if `MemoryPlugin` did not
    /// prepare them.
    pub fn new(settings: &Settings) -> Result<Option<Self>> {
        let Some(connection) = ConnectionId::of(settings) else { return Ok(None) };
        Ok(Some(Self { store: named_store(settings)?, connection }))
    }

    /// Ends the client's watches, and makes all its calls fail until [`Self::restore`].
    pub fn cut_off(&self) {
        let mut state = self.store.lock();
        state.connections.entry(self.connection).or_default().is_cut = true;
        for session in state.sessions_of(self.connection) {
            state.end_watches(session);
        }
    }

    /// Lets the client's calls through again.
    pub fn restore(&self) {
        self.store.lock().connections.entry(self.connection).or_default().is_cut = false;
    }

    /// Ends the client's session as if it had expired.
    pub fn expire_session(&self) {
        let mut state = self.store.lock();
        for session in state.sessions_of(self.connection) {
            state.end_session(session);
        }
    }

    /// Removes the client's tickets below a key, and returns their number.
    pub fn remove_tickets(&self, under: &Key) -> usize {
        let mut state = self.store.lock();
        let sessions = state.sessions_of(self.connection);
        let is_own = |owner: SessionId| sessions.contains(&owner);
        let own = state.below(under, None).filter(|entry| entry.owner.is_some_and(is_own));
        let tickets: Vec<_> = own.map(|entry| entry.key.clone()).filter(is_ticket).collect();
        tickets.iter().for_each(|ticket| state.delete(ticket));
        tickets.len()
    }

    /// Makes the client's next write at or below a key end without a reply.
    pub fn leave_write_unanswered(&self, under: Key, is_applied: bool) {
        let write = UnansweredWrite { under, is_applied };
        self.store.lock().connections.entry(self.connection).or_default().unanswered.push(write);
    }

    /// Whether this is the error of [`Self::leave_write_unanswered`]. The client passes such an
    /// error on to the application, and does not find out what happened to the write.
    pub fn has_caused(error: &Error) -> bool {
        error.source().is_some_and(|source| source.is::<Injected>())
    }
}

impl fmt::Debug for ConnectionFaults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectionFaults")
            .field("connection", &self.connection)
            .finish_non_exhaustive()
    }
}
