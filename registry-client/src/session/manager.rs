//! What all handles and tasks of one client share.

use std::sync::{Arc, OnceLock, atomic::AtomicUsize};

use parking_lot::Mutex;
use rollkeep_api::{Error, ErrorKind, Result};
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    clock::Moment,
    migration_state::ActiveConfig,
    role::Role,
    runtime::ClientRuntime,
    state::StateChange,
    status::{Phase, Status},
    telemetry::GaugeLabel,
};
use crate::config::{Options, Resolved};

/// How many state changes a listener may fall behind before it misses the oldest.
const STATE_CHANGE_BUFFER: usize = 64;

/// A client's connection state and tasks, across all its sessions.
///
/// Its methods are grouped by job in `status.rs`, `telemetry.rs`, `timers.rs`, `read_only.rs` and
/// `request/`.
pub(crate) struct SessionManager {
    pub(super) config: ActiveConfig,
    pub(super) role: Role,
    /// Cancelled when the client ends, for whatever reason.
    pub(crate) closing: CancellationToken,
    /// How many subscriptions have lost their watch and have not caught up yet.
    pub(crate) stale_subscriptions: AtomicUsize,
    /// `None` once the gauges of the closed client were set for the last time.
    pub(super) gauge_label: Mutex<Option<GaugeLabel>>,
    /// How often the gauges were refreshed. It shows whether the client's tasks are running.
    pub(super) gauge_refreshes: AtomicUsize,
    pub(super) status: watch::Sender<Status>,
    pub(super) changes: broadcast::Sender<StateChange>,
    /// When the last confirmed heartbeat was sent.
    pub(super) heartbeat: Mutex<Moment>,
    /// Until this time a disconnection is planned, so the client does not give up because of it.
    pub(super) disconnect_expected_until: Mutex<Instant>,
    /// The store's reply when the last session was closed.
    pub(super) close_result: OnceLock<Result<()>>,
    pub(super) runtime: ClientRuntime,
}

impl SessionManager {
    /// The state of a client that has not connected yet.
    pub(super) fn new(config: Resolved, role: Role, runtime: ClientRuntime) -> Arc<Self> {
        let cause = Error::new(ErrorKind::Unavailable, "the store did not answer");
        Arc::new(Self {
            gauge_label: Some(GaugeLabel::new(&config.options().client_name)).into(),
            stale_subscriptions: AtomicUsize::new(0),
            gauge_refreshes: AtomicUsize::new(0),
            config: ActiveConfig::new(config),
            role,
            closing: CancellationToken::new(),
            status: watch::Sender::new(Status {
                phase: Phase::Disconnected { cause },
                session: None,
            }),
            changes: broadcast::Sender::new(STATE_CHANGE_BUFFER),
            heartbeat: Moment::now().into(),
            disconnect_expected_until: Instant::now().into(),
            close_result: OnceLock::new(),
            runtime,
        })
    }

    /// The configuration of the store that the client is on.
    pub(crate) fn config(&self) -> &Resolved {
        self.config.get()
    }

    pub(crate) fn options(&self) -> &Options {
        self.config().options()
    }

    pub(crate) fn backend(&self) -> &'static str {
        self.config().plugin().name()
    }

    /// Announces a planned disconnection. For one `connection-timeout` from now, the disconnect
    /// strategy does not end the client.
    pub(crate) fn expect_disconnect(&self) {
        *self.disconnect_expected_until.lock() = Instant::now() + self.options().connection_timeout;
    }

    /// Ends the client, and waits until its session and tasks are gone.
    pub(crate) async fn close(&self) -> Result<()> {
        self.closing.cancel();
        self.await_closed().await;
        self.runtime.tasks.wait().await;
        self.close_result.get().cloned().unwrap_or(Ok(()))
    }
}
