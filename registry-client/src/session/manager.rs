//! What all handles and tasks of one client share.

use std::sync::{Arc, OnceLock, atomic::AtomicUsize};

use parking_lot::Mutex;
use rollkeep_api::{Error, ErrorKind, Result};
use tokio::{
    runtime::Handle,
    sync::{broadcast, watch},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    clock, cutover,
    status::{Phase, Status},
    supervisor,
};
use crate::{
    Resolved, StateChange,
    config::Options,
    primitives::{lock::Tickets, registration::RegisteredKeys},
    session::telemetry::GaugeLabel,
};

/// How many state changes a listener may fall behind before it misses the oldest.
const STATE_CHANGE_BUFFER: usize = 64;

pub(crate) struct SessionManager {
    config: Resolved,
    pub(super) role: Role,
    pub(crate) cutover: cutover::Cutover,
    pub(crate) registrations: RegisteredKeys,
    pub(crate) tickets: Tickets,
    /// Cancelled when the client ends, for whatever reason.
    pub(crate) closing: CancellationToken,
    /// How many subscriptions have lost their watch and have not caught up yet.
    pub(crate) stale_subscriptions: AtomicUsize,
    /// `None` once the gauges of the closed client were set for the last time.
    pub(crate) gauge_label: Mutex<Option<GaugeLabel>>,
    pub(super) status: watch::Sender<Status>,
    pub(super) changes: broadcast::Sender<StateChange>,
    /// When the last confirmed heartbeat was sent.
    pub(super) heartbeat: Mutex<clock::Moment>,
    /// What the store said when the last session was closed.
    pub(super) close_result: OnceLock<Result<()>>,
    pub(super) tasks: TaskTracker,
    pub(super) runtime: Handle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Application,
    /// Runs a move, so neither stops for a freeze nor follows, and is let into any namespace.
    Migrator,
}

impl SessionManager {
    /// Starts connecting. The connection runs until [`Self::closing`] is cancelled.
    pub(crate) fn start(config: Resolved, role: Role) -> Arc<Self> {
        let cause = Error::new(ErrorKind::Unavailable, "the store did not answer");
        let manager = Arc::new(Self {
            gauge_label: Some(GaugeLabel::new(&config.options().client_name)).into(),
            stale_subscriptions: AtomicUsize::new(0),
            config,
            role,
            cutover: cutover::Cutover::new(),
            registrations: RegisteredKeys::default(),
            tickets: Tickets::default(),
            closing: CancellationToken::new(),
            status: watch::Sender::new(Status {
                phase: Phase::Disconnected { cause },
                session: None,
            }),
            changes: broadcast::Sender::new(STATE_CHANGE_BUFFER),
            heartbeat: clock::Moment::now().into(),
            close_result: OnceLock::new(),
            tasks: TaskTracker::new(),
            runtime: Handle::current(),
        });
        manager.tasks.spawn(supervisor::run(manager.clone()));
        manager.tasks.close();
        manager
    }

    /// The configuration of the store that the client is on.
    pub(crate) fn config(&self) -> &Resolved {
        self.config.next().filter(|_| self.cutover.has_moved()).unwrap_or(&self.config)
    }

    pub(crate) fn options(&self) -> &Options {
        self.config().options()
    }

    pub(crate) fn backend(&self) -> &'static str {
        self.config().plugin().name()
    }

    /// Ends the client, and waits until its session and tasks are gone.
    pub(crate) async fn close(&self) -> Result<()> {
        self.closing.cancel();
        self.await_closed().await;
        self.tasks.wait().await;
        self.close_result.get().cloned().unwrap_or(Ok(()))
    }
}
