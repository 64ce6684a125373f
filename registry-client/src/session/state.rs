//! The connection's states, as applications see them.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt, stream::BoxStream};
use rollkeep_api::Error;
use serde::Serialize;
use tokio::sync::broadcast::error::RecvError;

use super::manager::SessionManager;

/// How far a [`Client`](crate::Client) can rely on its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConnectionState {
    /// Heartbeats are being confirmed.
    Connected,
    /// A heartbeat failed. Locks and registrations are still held.
    Suspended,
    /// No heartbeat was confirmed in time. Locks are lost, and other clients may see this one as
    /// gone.
    Disconnected,
    /// The client has ended, and will not connect again.
    Closed,
}

impl ConnectionState {
    /// Whether the store is certain to still have the session. That is true while the client is
    /// connected or suspended.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Connected | Self::Suspended)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Connected => "connected",
            Self::Suspended => "suspended",
            Self::Disconnected => "disconnected",
            Self::Closed => "closed",
        }
    }
}

impl fmt::Display for ConnectionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a readiness probe needs to know, from [`Client::health`](crate::Client::health).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The state now.
    pub state: ConnectionState,
    /// The time since the last confirmed heartbeat was sent.
    #[serde(rename = "heartbeat_age_seconds", serialize_with = "crate::seconds::serialize")]
    pub heartbeat_age: Duration,
    /// How many subscriptions have lost their watch and have not caught up yet. Mirrors, views and
    /// the recipes' streams count too. [`Mirror::stale_reason`](crate::Mirror::stale_reason) and
    /// the log say why.
    pub stale_subscriptions: usize,
}

impl Health {
    /// Whether the process should be given work. One failed heartbeat does not change that, so a
    /// short outage of the store does not take a whole cluster out of service. Neither do
    /// [stale subscriptions](Self::stale_subscriptions).
    pub fn is_ready(&self) -> bool {
        self.state.is_live()
    }
}

/// A step from one [`ConnectionState`] to the next.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum StateChange {
    /// A heartbeat failed. Locks and registrations are still held.
    #[non_exhaustive]
    Suspended {
        /// Why it failed.
        cause: Error,
    },
    /// No heartbeat was confirmed in time, or the session ended. Locks are lost.
    #[non_exhaustive]
    Disconnected {
        /// The last failure.
        cause: Error,
    },
    /// The client is connected again, and its registrations are published.
    #[non_exhaustive]
    Reconnected {
        /// Whether it is the same session, so that nobody saw this client leave. Even then, locks
        /// are lost if `Disconnected` came before.
        session_kept: bool,
    },
    /// The client has ended. This is the last change.
    #[non_exhaustive]
    Closed {
        /// Why the client gave up, or `None` if it was closed or dropped.
        cause: Option<Error>,
    },
}

impl StateChange {
    /// The state that the change leads to.
    pub fn state(&self) -> ConnectionState {
        match self {
            Self::Suspended { .. } => ConnectionState::Suspended,
            Self::Disconnected { .. } => ConnectionState::Disconnected,
            Self::Reconnected { .. } => ConnectionState::Connected,
            Self::Closed { .. } => ConnectionState::Closed,
        }
    }
}

impl fmt::Display for StateChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Suspended { cause } => write!(f, "suspended, but locks are still held: {cause}"),
            Self::Disconnected { cause } => write!(f, "disconnected, and locks are lost: {cause}"),
            Self::Reconnected { session_kept: true } => {
                f.write_str("connected, with the session kept")
            }
            Self::Reconnected { .. } => f.write_str("connected, with a new session"),
            Self::Closed { cause: Some(cause) } => write!(f, "stopped: {cause}"),
            Self::Closed { .. } => f.write_str("closed"),
        }
    }
}

/// The stream from [`Client::state_changes`](crate::Client::state_changes).
#[must_use = "streams do nothing unless polled"]
pub struct StateChanges(BoxStream<'static, StateChange>);

impl StateChanges {
    pub(crate) fn new(manager: &SessionManager) -> Self {
        let mut changes = manager.state_changes();
        let mut is_open = manager.state() != ConnectionState::Closed;
        Self(Box::pin(async_stream::stream! {
            while is_open {
                match changes.recv().await {
                    Ok(change) => {
                        is_open = change.state() != ConnectionState::Closed;
                        yield change;
                    }
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => break,
                }
            }
        }))
    }
}

impl Stream for StateChanges {
    type Item = StateChange;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<StateChange>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for StateChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateChanges").finish_non_exhaustive()
    }
}
