//! The client's metrics and spans. The names are listed in `docs/operations.md`.

use std::{collections::BTreeSet, sync::atomic::Ordering, time::Duration};

use metrics::{counter, gauge, histogram};
use parking_lot::Mutex;
use rollkeep_api::{Error, Key, Result};
use tokio::time::Instant;
use tracing::Instrument;

use super::{manager::SessionManager, state::ConnectionState};

pub(super) const GAUGE_INTERVAL: Duration = Duration::from_secs(1);

/// The `client` labels of the open clients in this process.
static LABELS_IN_USE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A value for the label `client` that no other open client in this process has.
pub(crate) struct GaugeLabel(String);

impl GaugeLabel {
    /// The client's name, or if that is in use the first free one of `name#2`, `name#3` and so on.
    pub(crate) fn new(name: &str) -> Self {
        let mut in_use = LABELS_IN_USE.lock();
        let (mut label, mut number) = (name.to_owned(), 1_u64);
        while in_use.contains(&label) {
            number += 1;
            label = format!("{name}#{number}");
        }
        in_use.insert(label.clone());
        Self(label)
    }
}

impl Drop for GaugeLabel {
    fn drop(&mut self) {
        LABELS_IN_USE.lock().remove(&self.0);
    }
}

impl SessionManager {
    /// Runs a call in a span, times it, and labels its error.
    pub(crate) async fn observe<T>(
        &self,
        operation: &'static str,
        key: Option<&Key>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (backend, began) = (self.backend(), Instant::now());
        let span = tracing::debug_span!("rollkeep", operation, backend, key = key.map(Key::as_str));
        let result = call.instrument(span).await;
        histogram!("rollkeep_operation_seconds", "operation" => operation, "backend" => backend)
            .record(began.elapsed());
        self.context(operation, key, result)
    }

    /// Adds the call's name, back end and key to an error, and counts the error. If the error
    /// already names a key, that key is kept.
    pub(crate) fn context<T>(
        &self,
        operation: &'static str,
        key: Option<&Key>,
        result: Result<T>,
    ) -> Result<T> {
        result.map_err(|error: Error| {
            let (backend, kind) = (self.backend(), format!("{:?}", error.kind()));
            if error.operation().is_none() {
                counter!("rollkeep_errors_total", "operation" => operation, "backend" => backend, "kind" => kind).increment(1);
            }
            let error = error.with_operation(operation).with_backend(backend);
            match key {
                Some(key) if error.key().is_none() => error.with_key(key.clone()),
                _ => error,
            }
        })
    }

    pub(crate) fn count_resync(&self) {
        counter!("rollkeep_resyncs_total", "backend" => self.backend()).increment(1);
    }

    pub(crate) fn record_lock_wait(&self, wait: Duration) {
        histogram!("rollkeep_lock_wait_seconds", "backend" => self.backend()).record(wait);
    }

    /// Keeps the gauges current. It never returns.
    pub(crate) async fn refresh_gauges(&self) -> std::convert::Infallible {
        loop {
            self.set_gauges();
            self.gauge_refreshes.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(GAUGE_INTERVAL).await;
        }
    }

    pub(crate) fn set_gauges(&self) {
        use ConnectionState::{Closed, Connected, Disconnected, Suspended};
        let mut label = self.gauge_label.lock();
        let Some(GaugeLabel(client)) = &*label else { return };
        let health = self.health();
        gauge!("rollkeep_heartbeat_age_seconds", "client" => client.clone())
            .set(health.heartbeat_age);
        gauge!("rollkeep_stale_subscriptions", "client" => client.clone())
            .set(health.stale_subscriptions as f64);
        for state in [Connected, Suspended, Disconnected, Closed] {
            gauge!("rollkeep_session_state", "client" => client.clone(), "state" => state.name())
                .set(u8::from(state == health.state));
        }
        if health.state == Closed {
            *label = None;
        }
    }
}
