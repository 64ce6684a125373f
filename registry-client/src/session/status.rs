//! Holds the connection state, and tells listeners when it changes.

use std::sync::{Arc, atomic::Ordering};

use rollkeep_api::{Error, ErrorKind, Result, Session};
use tokio::{sync::broadcast, time::Instant};

use super::{
    link::Link,
    manager::SessionManager,
    state::{ConnectionState, Health, StateChange},
};

pub(super) struct Status {
    pub(super) phase: Phase,
    /// The session of the latest link; `None` until the first.
    pub(super) session: Option<Session>,
}

pub(super) enum Phase {
    Connected {
        link: Arc<Link>,
        /// Why the last heartbeat failed, if it did.
        suspended: Option<Error>,
    },
    Disconnected {
        cause: Error,
    },
    Closed {
        reason: Error,
    },
}

impl SessionManager {
    /// Waits for a link whose lease is live. Fails only if the client has ended.
    pub(crate) async fn link(&self) -> Result<Arc<Link>> {
        let mut status = self.status.subscribe();
        loop {
            match &status.borrow_and_update().phase {
                Phase::Connected { link, .. } if link.lease.is_live() => return Ok(link.clone()),
                Phase::Closed { reason } => return Err(reason.clone()),
                _ => {}
            }
            let _ = status.changed().await;
        }
    }

    pub(crate) fn state(&self) -> ConnectionState {
        match &self.status.borrow().phase {
            Phase::Connected { link, .. } if !link.lease.is_live() => ConnectionState::Disconnected,
            Phase::Connected { suspended: Some(_), .. } => ConnectionState::Suspended,
            Phase::Connected { .. } => ConnectionState::Connected,
            Phase::Disconnected { .. } => ConnectionState::Disconnected,
            Phase::Closed { .. } => ConnectionState::Closed,
        }
    }

    pub(crate) fn health(&self) -> Health {
        Health {
            state: self.state(),
            heartbeat_age: self.heartbeat.lock().elapsed(),
            stale_subscriptions: self.stale_subscriptions.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn state_changes(&self) -> broadcast::Receiver<StateChange> {
        self.changes.subscribe()
    }

    pub(crate) fn session(&self) -> Option<Session> {
        self.status.borrow().session
    }

    /// Why the client is not in the state `Connected`; `None` if it is.
    pub(crate) fn failure(&self) -> Option<Error> {
        let error = Error::new(ErrorKind::Unavailable, "not connected to the store");
        match &self.status.borrow().phase {
            Phase::Connected { suspended: Some(cause), .. } | Phase::Disconnected { cause } => {
                Some(error.with_source(cause.clone()))
            }
            Phase::Connected { link, .. } => (!link.lease.is_live()).then_some(error),
            Phase::Closed { reason } => Some(reason.clone()),
        }
    }

    /// Waits until the client is not in the state `Connected`, and returns why.
    pub(crate) async fn next_failure(&self) -> Error {
        let mut status = self.status.subscribe();
        loop {
            if let Some(failure) = self.failure() {
                return failure;
            }
            let _ = status.changed().await;
        }
    }

    /// The error for a call that found no link in time.
    pub(crate) fn not_connected_error(&self) -> Error {
        let error = Error::new(ErrorKind::Unavailable, "not connected to the store");
        match &self.status.borrow().phase {
            Phase::Disconnected { cause } => error.with_source(cause.clone()),
            _ => error,
        }
    }

    /// Waits for the client to end, and returns the error that calls then get.
    pub(crate) async fn await_closed(&self) -> Error {
        let mut status = self.status.subscribe();
        loop {
            if let Phase::Closed { reason } = &status.borrow_and_update().phase {
                return reason.clone();
            }
            let _ = status.changed().await;
        }
    }

    /// Whether the client ended because it was closed or dropped, and not because it gave up.
    pub(crate) fn was_closed_by_application(reason: &Error) -> bool {
        reason.kind() == ErrorKind::Closed && std::error::Error::source(reason).is_none()
    }

    /// Ends the client: its locks are lost, and its calls fail. The first reason given counts.
    pub(super) fn end(&self, mut reason: Error) {
        self.update(|status| {
            let mut cause = None;
            if status.session.is_some() && !Self::was_closed_by_application(&reason) {
                cause = Some(reason.clone());
                // A read-only client reports a move alike when it starts and while it runs.
                if !(self.is_read_only() && reason.kind() == ErrorKind::Moved) {
                    reason =
                        Error::new(ErrorKind::Closed, "the client has stopped").with_source(reason);
                }
            }
            if let Phase::Connected { link, .. } =
                std::mem::replace(&mut status.phase, Phase::Closed { reason })
            {
                link.lease.end();
            }
            Some(StateChange::Closed { cause })
        });
        self.closing.cancel();
    }

    /// Changes the status. If `change` returns a state change, it is logged and sent to the
    /// listeners. The status of a client that has ended never changes.
    pub(super) fn update(&self, change: impl FnOnce(&mut Status) -> Option<StateChange>) {
        let mut result = None;
        self.status.send_if_modified(|status| {
            let is_open = !matches!(status.phase, Phase::Closed { .. });
            if is_open {
                result = change(status);
            }
            is_open
        });
        self.set_gauges();
        let Some(change) = result else { return };
        match change {
            StateChange::Closed { cause: None } => tracing::debug!("{change}"),
            StateChange::Reconnected { .. } => tracing::info!("{change}"),
            StateChange::Disconnected { .. }
                if *self.disconnect_expected_until.lock() > Instant::now() =>
            {
                tracing::info!("{change}")
            }
            _ => tracing::warn!("{change}"),
        }
        let _ = self.changes.send(change);
    }
}
